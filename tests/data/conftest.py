import pytest

from tests.data.writers import write_image, write_text


@pytest.fixture
def write_tree(tmp_path):
    """Write the space-separated `images` and the `text_files`, a mapping of names to content."""

    def write(images, text_files):
        for name in images.split():
            write_image(tmp_path / name)
        for name, content in text_files.items():
            write_text(tmp_path / name, content)
        return tmp_path

    return write
