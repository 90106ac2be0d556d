import sys

from queuekit.worker.runner.termination import tie_to_supervisor

channel, liveness_socket, board = map(int, sys.argv[1:])
del sys.argv[1:]
tie_to_supervisor(liveness_socket)

from queuekit.worker.runner.serving import serve  # noqa: E402

serve(channel, board)
