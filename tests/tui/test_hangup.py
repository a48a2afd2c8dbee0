import os
import pty
import subprocess

from tests.support.terminal import PROGRAM


def test_tui_exits_on_hangup_without_signal():
    master_fd, slave_fd = pty.openpty()
    # In a new session it has no controlling terminal, and so gets no SIGHUP.
    with subprocess.Popen(
        [PROGRAM], stdin=slave_fd, stdout=slave_fd, stderr=slave_fd, start_new_session=True
    ) as program:
        try:
            os.close(slave_fd)
            screen = b""
            while b"step 0" not in screen:
                screen += os.read(master_fd, 1 << 16)
            os.close(master_fd)
            assert program.wait(60) == 129
        finally:
            program.kill()
