"""Slot filling and intent classification: a recurrent network, a CRF and attention pooling."""
