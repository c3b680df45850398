import logging

import pytest

from tests.stand_in import Bot


@pytest.fixture
def bot(tmp_path, pool, caplog):
    caplog.set_level(logging.INFO)
    return lambda **options: Bot(tmp_path, pool, **options)
