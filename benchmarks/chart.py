"""One measure as an SVG bar chart, with a panel and a linear scale for each store."""

from html import escape
from itertools import groupby

from benchmarks.contenders import QUEUEKIT
from benchmarks.results import Result, format_figure
from benchmarks.stores import STORES

WIDTH = 720
ROW = 24
MARGIN = 16
BAR_LEFT = 190
LONGEST_BAR = 450


def bar_chart(results: list[Result]) -> str:
    measure = results[0].measure
    title = f"{measure.title}, {measure.unit}: one worker process, each store on its own scale"
    y = ROW + 4
    shapes = [_text(MARGIN, y, title, 'font-size="15" font-weight="bold"')]
    for store, rows in groupby(results, lambda result: result.store):
        panel = sorted(rows, key=lambda result: result.median, reverse=True)
        y += ROW + ROW // 2
        shapes.append(_text(MARGIN, y, STORES[store], 'font-weight="bold"'))
        for result in panel:
            y += ROW
            shapes += _bar(result, y, LONGEST_BAR * result.median / panel[0].median)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + ROW}"'
            ' font-family="sans-serif" font-size="13" fill="#1f2937" role="img">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _bar(result: Result, y: int, length: float) -> list[str]:
    colour = "#2563eb" if result.contender is QUEUEKIT else "#9ca3af"
    return [
        _text(BAR_LEFT - 8, y, result.contender.title, 'text-anchor="end"'),
        f'<rect x="{BAR_LEFT}" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>',
        _text(BAR_LEFT + length + 6, y, format_figure(result.median)),
    ]


def _text(x: float, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'
