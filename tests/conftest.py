import os
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reports to its maker otherwise.


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDCXR_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `cohorts/` and `hospital-files/`."""
    folder = os.environ.get("FEDCXR_TEST_DATA")
    if not folder:
        pytest.skip("set FEDCXR_TEST_DATA to test on real cohorts")
    return Path(folder).resolve()
