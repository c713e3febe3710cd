"""Evidence for auditors: signed checkpoints, proofs, exports that verify offline, and checks for damage."""
