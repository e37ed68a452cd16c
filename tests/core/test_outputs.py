import os

import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.core.outputs import check_output_path, write_output


def test_existing_file_is_replaced_only_if_empty_or_accepted(tmp_path):
    path = str(tmp_path / "new" / "out.csv")
    check_output_path(path, "--csv")
    write_output(path, b"")
    check_output_path(path, "--csv")
    write_output(path, b"result")
    check_output_path(path, "--csv", is_replaceable=lambda content: content == b"result")
    for is_replaceable in (None, lambda content: content == b"other"):
        with pytest.raises(InputError, match="give --csv another path"):
            check_output_path(path, "--csv", is_replaceable=is_replaceable)


def test_input_directory_and_pipe_are_rejected(tmp_path):
    (tmp_path / "log.csv").write_text("image")
    (tmp_path / "link.csv").symlink_to(tmp_path / "log.csv")
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("link.csv", "overwrite an input"), ("", "not the directory"), ("pipe", "regular file")]:
        with pytest.raises(InputError, match=message):
            check_output_path(str(tmp_path / name), "--csv", [str(tmp_path / "log.csv")], lambda content: True)
