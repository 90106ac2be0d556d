import pytest

from queuekit.settings.project import import_name

SCRIPT = """
    from queuekit import job

    @job
    def hello(): ...

    print(hello.name)
"""


@pytest.mark.parametrize("command", [["shop/tasks.py"], ["-m", "shop.tasks"]])
def test_a_job_in_the_main_script_has_its_import_name(make_project, command):
    project = make_project()
    project.write("shop/__init__.py", "")
    project.write("shop/tasks.py", SCRIPT)
    assert project.run(*command).stdout == "shop.tasks.hello\n"


@pytest.mark.parametrize(
    ("file", "beside", "folder", "name"),
    [
        ("app.py", [], ".", "app"),
        ("scripts/nightly.py", [], ".", "scripts.nightly"),
        ("shop/__init__.py", [], ".", "shop"),
        ("src/shop/jobs.py", ["src/shop/__init__.py"], "src", "shop.jobs"),
        ("site/shop/jobs.py", ["site/manage.py"], "site", "shop.jobs"),
        ("shop/jobs.py", ["__init__.py", "shop/__init__.py"], ".", "shop.jobs"),
    ],
)
def test_import_names_in_common_layouts(root, file, beside, folder, name):
    for each in (file, *beside):
        (root / each).parent.mkdir(parents=True, exist_ok=True)
        (root / each).touch()
    assert import_name(root / file, root) == (root / folder, name)
