"""The hybrid RNN-HMM/CTC decoder."""
