"""What forget prints must hold up nobody."""

from support.worlds import World


def test_an_unread_pipe_does_not_hold_the_catalog(ndpipe):
    world = World(ndpipe)
    forgotten = world.add("cat", 3000)  # their rows are more than a pipe holds
    kept = world.add("dog", 1)
    with ndpipe.start("forget", *forgotten) as forget:
        try:
            first = forget.stdout.readline()
            assert ndpipe("export", "--labels").paths == kept
            ndpipe("teach", "--csv", world.table([(kept[0], "dog")]))
            assert forget.poll() is None
        finally:
            rest = forget.stdout.read()
    assert (forget.returncode, (first + rest).count("\n")) == (0, 3000)
