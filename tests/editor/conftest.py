import pytest

from tests.editor.support import write_scene
from trackassess.config import load_config
from trackassess.editor.session import open_session


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """The working directory, which holds the small scene."""
    write_scene(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def make_session(scene):
    """A factory for in-process sessions, which are closed after the test."""
    sessions = []

    def open_tracked_session(truth="truth.csv", tracks=("radar.csv",), detections=None, output_path=None, **settings):
        config = load_config({"sensor": {"sigma": 5}} | settings)
        sessions.append(open_session(truth, tracks, detections, config, None, output_path))
        return sessions[-1]

    yield open_tracked_session
    for session in sessions:
        session.wait()
        session.workbench.close()
