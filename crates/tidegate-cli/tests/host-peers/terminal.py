"""Types at an interactive shell that has `tidegate` (argv[1]), and fails on a wrong answer."""

import os
import pty
import signal
import sys

shell, terminal = pty.fork()
if shell == 0:
    # A test run that was started in the background ignores these, and would pass that on.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTSTP):
        signal.signal(number, signal.SIG_DFL)
    os.execvpe("bash", ["bash", "--norc", "--noediting", "+o", "history"], os.environ | {"PS1": "> "})
heard = ""


def send(keys, expected):
    global heard
    os.write(terminal, keys.encode())
    while expected not in heard:
        more = os.read(terminal, 4096).decode()
        print(more, end="", file=sys.stderr, flush=True)
        heard += more
    before, heard = heard.split(expected, 1)
    return before


RUN = f"{sys.argv[1]} run --name tty --limit 1 --"
send("stty -echo; echo $((1))quiet\n", "1quiet")

# The command has the terminal, and can be stopped and brought back.
send(f"{RUN} sh -c 'test -t 0 -a -t 1 -a -t 2 && echo ready; read x; echo got $x'\n", "ready")
send("\x1a", "Stopped")

# It keeps its slot meanwhile. A waiter says so, and Ctrl-C ends the wait.
send(f"{RUN} true\n", 'waiting for gate "tty": 1 of 1 in use')
send("", "holds 1")
send("\x03", "> ")
send("echo status $?\n", "status 130")

send("fg\n", "read x")
send("hello\n", "got hello")

# Ctrl-C ends a loop around the command, as it does only if the command dies of it.
send(f"for i in 1 2; do {RUN} sh -c 'echo round $0; exec cat' $i; done\n", "round 1")
assert "round 2" not in send("\x03", "> ")
send(f"{RUN} echo free\n", "free")
