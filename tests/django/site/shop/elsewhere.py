from django import tasks


@tasks.task(backend="immediate")
def foreign(): ...
