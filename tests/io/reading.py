"""Helpers that write an input file and read it under given settings."""

import random

import pytest

from trackassess.config import load_config
from trackassess.core.errors import AssessError
from trackassess.core.table import POSITION_COLUMNS
from trackassess.io import read_table


def read_source(data, role="truth", config=None, **source):
    settings = load_config({**(config or {}), role: source})
    return read_table(data, role, getattr(settings, role), settings)


def write_file(directory, content, name="a.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def get_rows(table, *columns):
    return table.frame.select(columns or ("time", "id", "x", "y")).rows()


def get_error_message(*arguments, **options):
    with pytest.raises(AssessError) as error:
        read_source(*arguments, **options)
    return str(error.value)


def fuzz_reader(directory, name, data, round_count, tokens=(), **options):
    """Mutate the valid file `data` with a fixed seed. Each mutant must give a valid table or an `AssessError`."""
    rng = random.Random(name)
    error_count = 0
    for _ in range(round_count):
        mutant = bytearray(data)
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(mutant) + 1)
            noise = rng.choice(tokens) if tokens and rng.random() < 0.7 else rng.randbytes(1)
            mutant[offset : offset + rng.choice([0, 1, 1, 1, 3, 12, 10**6][: 6 + (rng.random() < 0.3)])] = noise
        try:
            table = read_source(write_file(directory, bytes(mutant), name), **options)
        except AssessError as error:
            assert name in str(error), bytes(mutant)
            error_count += 1
            continue
        position = table.frame.select("time", *POSITION_COLUMNS[table.coordinates])
        assert all(cells.is_finite().fill_null(False).all() for cells in position), bytes(mutant)
        assert not table.frame["id"].has_nulls()
    assert 0 < error_count < round_count
