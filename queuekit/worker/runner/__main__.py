import sys

from queuekit.worker.runner.lifeline import tie_to_supervisor

channel, lifeline, board = map(int, sys.argv[1:])
del sys.argv[1:]
tie_to_supervisor(lifeline)

from queuekit.worker.runner.serving import serve  # noqa: E402

serve(channel, board)
