//! Runs an [`Express`] program. It stops and resumes as the interpreter does.

use super::copying::copy;
use super::executor::Executor;
use super::interpreter::{Call, retry};
use crate::plan::express::{At, Express, Message, Op};
use crate::plan::extent::BASES;
use allfold_transport::{Envelope, Poll, Stall, Transport};

impl Executor {
    /// Runs until the call is complete or an op has stalled `spins` times in a row.
    ///
    /// # Safety
    ///
    /// As for [`advance`](Self::advance), and `express` belongs to the call's plan.
    #[inline(always)]
    pub(super) unsafe fn advance_express(
        &mut self,
        transport: &mut impl Transport,
        Express { ops, later_tags, tags }: &mut Express,
        signature: u64,
        spins: u32,
    ) -> Poll<()> {
        let mut call = Call::new(signature, spins);
        if self.instructions.start == 0 {
            // Most programs start with a send, which should not wait for the loop to be set up.
            if let Some(op @ Op::Send { .. }) = ops.first_mut()
                // SAFETY: passed on from our caller.
                && unsafe { self.attempt(transport, op, &mut call) }.is_ok()
            {
                self.instructions.start = 1;
            }
            self.prefetch_slots(transport, later_tags);
        }
        let mut rest = ops[self.instructions.start..].iter_mut();
        while let Some(op) = rest.next() {
            // SAFETY: passed on from our caller.
            let mut outcome = unsafe { self.attempt(transport, op, &mut call) };
            if outcome.is_err() {
                // SAFETY: as above.
                outcome = unsafe { self.spin(transport, op, rest.as_slice(), outcome, &mut call) };
            }
            if outcome.is_err() {
                self.instructions.start = self.instructions.end - rest.len() - 1;
                return outcome;
            }
        }
        self.instructions.start = self.instructions.end;
        retry(spins, || transport.settle())?;
        self.tag = self.tag.wrapping_add(*tags);
        // The next call is often of the same kind.
        self.prefetch_slots(transport, later_tags);
        Ok(())
    }

    /// Takes the slots of a call's later rounds from their last readers' caches, well before they are needed.
    #[inline(always)]
    fn prefetch_slots(&self, transport: &impl Transport, tags: &[u64]) {
        tags.iter().for_each(|&tag| transport.prefetch_slot(self.tag.wrapping_add(tag)));
    }

    /// Attempts `op` again after its `outcome`, and meanwhile fetches the messages that the `next` ops receive,
    /// so that their misses overlap.
    ///
    /// # Safety
    ///
    /// As for `attempt`.
    #[inline(always)]
    unsafe fn spin(
        &mut self,
        transport: &mut impl Transport,
        op: &mut Op,
        next: &[Op],
        mut outcome: Poll<()>,
        call: &mut Call,
    ) -> Poll<()> {
        for _ in 0..call.spins {
            let Err(Stall::Waiting(_)) = outcome else { break };
            for op in next {
                let Op::Receive { message, writer, .. } = op else { break };
                transport.prefetch(self.envelope(*message, 0), *writer);
            }
            std::hint::spin_loop();
            // SAFETY: passed on from our caller.
            outcome = unsafe { self.attempt(transport, op, call) };
        }
        outcome
    }

    #[inline(always)]
    fn envelope(&self, Message { tag, len }: Message, signature: u64) -> Envelope {
        Envelope::new(self.tag.wrapping_add(tag), signature, len)
    }

    #[inline(always)]
    fn pointer(&self, At { base, offset }: At) -> *mut u8 {
        self.bases[usize::from(base) % BASES].wrapping_add(offset)
    }

    /// # Safety
    ///
    /// `op` is the call's next op. It does what its instruction does, so the reasons that the interpreter
    /// gives hold here too.
    #[inline(always)]
    unsafe fn attempt(
        &mut self,
        transport: &mut impl Transport,
        op: &mut Op,
        call: &mut Call,
    ) -> Poll<()> {
        let signature = call.signature;
        match op {
            Op::Send { message, readers, from } => {
                let message = self.envelope(*message, signature);
                let slot = transport.reserve(message, readers)?;
                // SAFETY: the source is in bounds, and the slot is as long and apart from it.
                unsafe { copy(self.pointer(*from), slot.as_ptr(), message.len) };
                transport.post(message, readers);
            }
            Op::Receive { message, writer, view } => {
                call.suits_float_mode(&self.kernel);
                self.hold(*view, transport.receive(self.envelope(*message, signature), *writer)?);
            }
            Op::Fold { pass, .. } if pass.count == 0 => {}
            Op::Fold { inputs, output, pass } => {
                pass.inputs[0] = self.pointer(inputs[0]);
                pass.inputs[1] = self.pointer(inputs[1]);
                if pass.arity > 2 {
                    pass.inputs[2] = self.pointer(inputs[2]);
                    pass.inputs[3] = self.pointer(inputs[3]);
                }
                pass.output = self.pointer(*output);
                // SAFETY: the operands are those of the instruction's pass.
                unsafe {
                    if call.suits_float_mode(&self.kernel) {
                        self.kernel.dispatch(pass)
                    } else {
                        self.kernel.run(pass)
                    }
                }
            }
            Op::Release { next } => transport.release(self.tag.wrapping_add(*next)),
            Op::Copy { from, to, len } => {
                let (from, to) = (self.pointer(*from), self.pointer(*to));
                if from != to && *len > 0 {
                    // SAFETY: both ranges are in bounds, and two ranges are either equal or disjoint.
                    unsafe { copy(from, to, *len) };
                }
            }
            Op::Reserve { message, readers, slot } => {
                self.hold(*slot, transport.reserve(self.envelope(*message, signature), readers)?);
            }
            Op::Post { message, readers } => {
                transport.post(self.envelope(*message, signature), readers)
            }
            Op::Expect { message, writer } => {
                // SAFETY: there is no landing.
                unsafe { transport.expect(self.envelope(*message, signature), *writer, None)? };
            }
        }
        Ok(())
    }
}
