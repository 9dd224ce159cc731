"""GPU discovery, and the validation of each GPU's accuracy and speed."""
