"""Seeded synthetic images of fictional cars and logos. Accuracy on them does not predict accuracy on real images."""
