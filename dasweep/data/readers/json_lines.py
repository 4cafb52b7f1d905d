"""JSON Lines files: one object a row."""

from collections.abc import Iterator
from pathlib import Path

from dasweep.data.read_options import ReadOptions
from dasweep.data.readers.table_chunks import convert_columns_to_table, iterate_table_chunks
from dasweep.data.readers.text_files import open_text_file
from dasweep.data.table import TableOrigin
from dasweep.data.types import Chunk


def read_json_lines(path: Path, options: ReadOptions) -> Iterator[Chunk]:
    """Yield the rows of `path`, read with `options`. A key that a row lacks is a missing value."""
    import pandas as pd  # slow to import

    with open_text_file(path, options.encoding) as file:
        try:
            frame = pd.read_json(
                file,
                lines=True,
                dtype=False,
                convert_axes=False,
                precise_float=True,
            )
        except UnicodeError:
            raise
        except (ValueError, TypeError, AttributeError) as error:
            raise ValueError(f"expected one JSON object on each line: {error}") from None
    origin = TableOrigin(str(path), decimal=options.decimal)
    return iterate_table_chunks([convert_columns_to_table(frame.items())], origin, options)
