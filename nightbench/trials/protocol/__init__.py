"""The built-in experiments: classical verification of quantum learning.

The protocol is that of Caro, Hinsche, Ioannou, Nietner and Sweke (ITCS 2024). Its measurements
have a known distribution, so no circuit is simulated.

Acceptance rates agree with those of a1exxd0/mos-quantum-learning, which simulates circuits, at the
same grids and seeds: Fisher's exact test with Holm's correction finds no difference at 5%.
``make drills`` repeats that comparison. Unlike there, an accepted cheat that holds the right parity
is marked as correct, and the prover's own estimates count as copies but are not computed.

Seeds are dealt in one sequence, as published, so a higher ``n_max`` reuses trials and more
repetitions mostly do not. From a noise rate of 0.46, an empty list passes with a wrong hypothesis.
With k above 1, sampling error often rejects an honest prover.
"""
