from tests.cache.conftest import (  # noqa: F401
    gcc,
    mock_driver,
    mocked_environment,
    reader_0_2_0,
    run_0_1_0,
)
from tests.cli.conftest import folder, search  # noqa: F401
