"""What the neural kinds share: inputs on a device, layers, and one training loop."""
