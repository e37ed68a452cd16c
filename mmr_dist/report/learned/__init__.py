"""Report sections that visualize what each kind of model learned."""
