import pytest


@pytest.fixture(autouse=True)
def _one_thread_and_a_seed():
    torch = pytest.importorskip("torch", reason="the torch extra is not installed")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)
