"""Python's frames as the stack reader gives them, against the interpreter's own, on each version that it knows."""

import textwrap

START = """
import asyncio, ctypes, multiprocessing, os, signal, sys, threading, time, traceback
from steptare import _core
def own(frame):
    return [(each.f_code.co_name, each.f_code.co_filename, line) for each, line in traceback.walk_stack(frame)]
def read(process, thread):
    return _core.read_stacks(process, 1)[1][thread]
def until(condition):
    end = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < end
        time.sleep(0.01)
    return found
"""


def program(source):
    return START + textwrap.dedent(source)


def test_every_kind_of_frame_is_as_the_interpreter_has_it(script, python):
    source = """
        lock = threading.Lock()
        lock.acquire()
        def wait(): lock.acquire()
        def deep(depth): return deep(depth - 1) if depth else wait()
        def generator(): yield wait()
        async def coroutine(): [wait() for _ in range(1)]
        class Made:
            def __init__(self, waits):
                waits and wait()
        def specialised():
            for count in range(5000):
                Made(count == 4999)
        def spread():
            return max(
                1,

                wait(),
            )
        far = {"wait": wait}
        text = "def größe():\\n" + "    x = 1\\n" * 9000 + "\\n" * 70000 + "    wait()"
        exec(compile(text, "数据/🐍.py", "exec"), far)
        works = [lambda: deep(900), lambda: next(generator()), lambda: asyncio.run(coroutine()), specialised, spread]
        works += [far["größe"], lambda: sorted([1], key=lambda _: wait()), *[wait] * 300]
        threads = [threading.Thread(target=work, daemon=True) for work in works]
        for thread in threads:
            thread.start()
        until(lambda: sum(frame.f_code is wait.__code__ for frame in sys._current_frames().values()) == len(threads))
        stacks, frames = _core.read_stacks(os.getpid(), 1)[1], sys._current_frames()
        for thread in threads:
            assert stacks[thread.native_id][:2] == (own(frames[thread.ident]), ""), stacks[thread.native_id]
        print(len(threads))
    """
    assert script(program(source), python=python).stdout == "307\n"


def test_each_instruction_has_the_line_that_the_interpreter_gives_it(script, python):
    source = """
        import argparse, json
        seen = 0
        def trace(frame, event, _):
            global seen
            frame.f_trace_opcodes = True
            if event == "opcode" and frame.f_lineno and (seen := seen + 1) % 29 == 0:
                assert read(os.getpid(), os.getpid())[0][2] == own(frame)[0], own(frame)[0]
            return trace
        sys._getframe().f_trace_opcodes = True
        sys.settrace(trace)
        parser = argparse.ArgumentParser()
        parser.add_argument("--steps", type=int)
        parser.format_help(), json.dumps(vars(parser.parse_args([])), indent=1)
        sys.settrace(None)
        print(seen > 3000)
    """
    assert script(program(source), python=python).stdout == "True\n"


def test_another_process_is_read_while_it_holds_the_gil_spins_or_is_stopped(script, python):
    source = """
        def holds(): ctypes.PyDLL(None).pause()
        def spins():
            while True: pass
        def stops(): os.kill(os.getpid(), signal.SIGSTOP)
        if __name__ == "__main__":
            for start in ("fork", "spawn"):
                for work, line in ((holds, 0), (spins, 1), (stops, 0)):
                    worker = multiprocessing.get_context(start).Process(target=work, daemon=True)
                    worker.start()
                    wanted = [(work.__name__, __file__, work.__code__.co_firstlineno + line)]
                    def is_read():
                        python, _, native, why = read(worker.pid, worker.pid)
                        return python[:1] == wanted and (why == "the thread is running" if line else len(native) > 5)
                    try:
                        print(until(is_read))
                    finally:
                        worker.kill()
    """
    assert script(program(source), python=python).stdout == "True\n" * 6


def test_the_self_test_passes(script, python):
    source = """
        import steptare
        steptare.Run().finish()
        print(read(os.getpid(), os.getpid())[0][1][0])
    """
    assert script(program(source), python=python).stdout == "<module>\n"
