"""What the driver, the spawner and the workers say to each other, and how."""
