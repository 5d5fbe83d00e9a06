"""The interrupt by which the sampler took a thread's CPU is no part of its stack."""

import pytest

from gdbprof.linux.kernel_symbols import frames_of


@pytest.mark.parametrize(
    ("innermost_first", "kept"),
    [
        ("schedule irqentry_exit asm_sysvec_apic_timer_interrupt", ""),
        ("schedule do_notify_resume el0_interrupt el0t_64_irq_handler el0t_64_irq", ""),
        ("el1_interrupt el1h_64_irq_handler el1h_64_irq vfs_read el0_svc", "el0_svc vfs_read"),
        ("__schedule schedule pipe_read el0_svc", "el0_svc pipe_read"),
    ],
)
def test_our_own_interrupt_is_left_out(innermost_first, kept):
    assert [frame.name for frame in frames_of(innermost_first.split())] == kept.split()
