"""Tables, terminal output, TensorBoard and the HTML report of a run."""
