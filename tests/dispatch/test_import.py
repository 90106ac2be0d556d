from pathlib import Path

import queuekit

HEAVY = (
    "asyncio dotenv importlib.metadata psutil pydantic redis rich socket sqlalchemy sqlite3 typer"
)

TYPED = """
    from queuekit import Handle, dispatch_many, job

    @job(queue="mail")
    def send(order_id: int) -> str:
        return ""

    @job
    async def fetch(url: str) -> int:
        return 0

    async def main() -> None:
        text: str = send(1)
        handle: Handle[str] = send.options(delay=1, timeout=None).dispatch(order_id=1)
        handles: list[Handle[object]] = dispatch_many([send.bind(1), fetch.bind("a")])
        fetched: Handle[int] = await fetch.adispatch("a")
        text = fetch.dispatch("a").result()  # wrong
        send.dispatch("1")  # wrong
        send.options(delay=1).dispatch()  # wrong
        send.options(dely=1)  # wrong
        fetch.bind(1)  # wrong
        await fetch.adispatch(1)  # wrong
"""


def test_importing_and_decorating_load_no_store_and_read_no_setting(make_project):
    project = make_project({"QUEUE_CONNECTION": "nonsense"})
    project.write("jobs.py", TYPED)
    loaded = project.python("import jobs, sys; print(*sys.modules)").stdout.split()
    assert not set(HEAVY.split()) & set(loaded)


def test_mypy_checks_the_arguments_of_a_dispatch(make_project):
    project = make_project({"MYPYPATH": str(Path(queuekit.__file__).parents[1])})
    source = project.write("jobs.py", TYPED).read_text().splitlines()
    flags = "--strict", "--follow-imports=silent", "--no-site-packages"
    report = project.run("-m", "mypy", *flags, "jobs.py", check=False).stdout
    found = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert found == {n for n, line in enumerate(source, 1) if line.endswith("# wrong")}, report
