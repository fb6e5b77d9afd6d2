"""Ctrl-C reaches every loop, though inner ones leave the polling to outer ones."""

from processes import linux_only, run


@linux_only
def test_ctrl_c_stops_counted_loops_however_their_steps_are_divided():
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)

        def nest(x, outer, inner):
            row = lambda i, y: fg.fori_loop(0, inner, lambda j, y: 0.5 * y + j % 3, y)
            return fg.fori_loop(0, outer, row, x)

        short = lambda x, outer, _: nest(x, outer, 3)
        fixed = lambda x, outer, _: nest(x, outer, 5000)
        calls = [(nest, 1, 2**62), (nest, 2**62, 0), (nest, 2**62, 2), (short, 2**62, 0)]
        for f, *counts in [*calls, (fixed, 2**62, 0)]:
            for function in (fg.jit(f), fg.jit(fg.grad(f))):
                function(1.0, np.int64(1), np.int64(1))
                try:
                    threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
                    function(1.0, *np.array(counts))
                except KeyboardInterrupt:
                    print("stopped")
    """
    assert run(script).split() == ["stopped"] * 10
