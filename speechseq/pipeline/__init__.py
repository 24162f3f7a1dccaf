"""The stages that the commands, the chains and the API all run."""
