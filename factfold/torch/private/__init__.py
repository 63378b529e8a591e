"""Every private PyTorch interface that the bridge uses. Checked against PyTorch 2.13."""
