"""Recognition with a token-and-duration transducer."""
