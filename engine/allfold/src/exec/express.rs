//! Runs an [`Express`] program. It stops and resumes as the interpreter does.

use super::copying::copy;
use super::executor::Executor;
use super::interpreter::retry;
use crate::plan::express::{At, Express, Message, Op};
use crate::plan::extent::BASES;
use allfold_transport::{Envelope, Poll, Rank, Transport};

/// Evaluates `$body` with the envelope `$message`. A scalar is the commonest call, so it gets a copy of
/// `$body` in which the constant length removes most of the transport's branches.
macro_rules! favouring_scalars {
    ($message:ident, $body:expr) => {
        if $message.len == 8 {
            let $message = Envelope::new($message.tag, $message.signature, 8);
            $body
        } else {
            $body
        }
    };
}

impl Executor {
    #[inline(always)]
    fn pointer(&self, At { base, offset }: At) -> *mut u8 {
        self.bases[usize::from(base) % BASES].wrapping_add(offset)
    }

    /// Runs until the call is complete or an op has stalled `spins` times in a row.
    ///
    /// # Safety
    ///
    /// As for [`advance`](Self::advance). The other arguments belong to the call's plan. An op does
    /// what its instruction does, so the reasons that the interpreter gives hold here too.
    #[inline(always)]
    pub(super) unsafe fn advance_express(
        &mut self,
        transport: &mut impl Transport,
        (Express(ops), all_readers, tags): (&mut Express, &[Rank], u64),
        signature: u64,
        spins: u32,
    ) -> Poll<()> {
        let first_tag = self.tag;
        let envelope =
            |Message { tag, len }| Envelope::new(first_tag.wrapping_add(tag), signature, len);
        let suits_float_mode = self.kernel.suits_float_mode();
        let mut rest = ops[self.instructions.start..].iter_mut();
        let stall = loop {
            let Some(op) = rest.next() else {
                self.instructions.start = self.instructions.end;
                retry(spins, || transport.settle())?;
                self.tag = first_tag.wrapping_add(tags);
                return Ok(());
            };
            let outcome = match op {
                Op::Send { message, readers, from } => {
                    let (message, readers) = (envelope(*message), &all_readers[readers.clone()]);
                    favouring_scalars!(
                        message,
                        retry(spins, || transport.reserve(message, readers)).map(|slot| {
                            // SAFETY: the source is in bounds, and the slot is as long and apart from it.
                            unsafe { copy(self.pointer(*from), slot.as_ptr(), message.len) };
                            transport.post(message, readers);
                        })
                    )
                }
                Op::Receive { message, writer, view } => {
                    let message = envelope(*message);
                    // The step's other messages are fetched meanwhile, so that their misses overlap.
                    let mut receive = |message| {
                        transport.receive(message, *writer).inspect_err(|_| {
                            for op in rest.as_slice() {
                                let Op::Receive { message, writer, .. } = op else { break };
                                transport.prefetch(envelope(*message), *writer);
                            }
                        })
                    };
                    favouring_scalars!(message, retry(spins, || receive(message)))
                        .map(|start| self.hold(*view, start))
                }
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
                        match (pass.count, suits_float_mode) {
                            (0, _) => {}
                            (_, true) => self.kernel.dispatch(pass),
                            (_, false) => self.kernel.run(pass),
                        }
                    }
                    Ok(())
                }
                Op::Release { next } => {
                    transport.release(first_tag.wrapping_add(*next));
                    Ok(())
                }
                Op::Copy { from, to, len } => {
                    let (from, to) = (self.pointer(*from), self.pointer(*to));
                    if from != to && *len > 0 {
                        // SAFETY: both ranges are in bounds, and two ranges are either equal or disjoint.
                        unsafe { copy(from, to, *len) };
                    }
                    Ok(())
                }
                Op::Reserve { message, readers, slot } => {
                    let (message, readers) = (envelope(*message), &all_readers[readers.clone()]);
                    retry(spins, || transport.reserve(message, readers))
                        .map(|start| self.hold(*slot, start))
                }
                Op::Post { message, readers } => {
                    transport.post(envelope(*message), &all_readers[readers.clone()]);
                    Ok(())
                }
                Op::Expect { message, writer } => {
                    // SAFETY: there is no landing.
                    retry(spins, || unsafe { transport.expect(envelope(*message), *writer, None) })
                }
            };
            if let Err(stall) = outcome {
                break stall;
            }
        };
        self.instructions.start = self.instructions.end - rest.len() - 1;
        Err(stall)
    }
}
