//! Makes the `allfold` command, which links every parser, into a program for libFuzzer.
//!
//! It runs the target that `FUZZ_TARGET` names, and writes that one's seeds to the folder `FUZZ_SEEDS`.
//! Without a target it lists them.

mod mutator;

use mutator::{Dice, swap_word};
use std::ffi::c_int;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, fs, panic, process, slice};

/// A name, a function and its seeds, as `target.rs` lays them down.
type Target = (&'static str, fn(&[u8]) -> bool, fn() -> Vec<Vec<u8>>);

static CHOSEN: OnceLock<&Target> = OnceLock::new();
static SEEDS: OnceLock<Vec<Vec<u8>>> = OnceLock::new();

/// The inputs that were refused, and accepted. Only libFuzzer's one thread uses them.
static VERDICTS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

fn targets() -> impl Iterator<Item = &'static Target> {
    unsafe extern "C" {
        static __start_fuzz_targets: u8;
        static __stop_fuzz_targets: u8;
    }
    let start = (&raw const __start_fuzz_targets).cast::<&[Target]>();
    let bytes = (&raw const __stop_fuzz_targets).addr() - start.addr();
    // SAFETY: the linker puts those two at the ends of the section, which holds only such lists.
    let lists = unsafe { slice::from_raw_parts(start, bytes / size_of::<&[Target]>()) };
    lists.iter().copied().flatten()
}

#[unsafe(export_name = "LLVMFuzzerInitialize")]
extern "C" fn initialize() -> c_int {
    let Ok(name) = env::var("FUZZ_TARGET") else {
        targets().for_each(|target| println!("{}", target.0));
        process::exit(0);
    };
    let target = targets().find(|target| target.0 == name).expect("a target's name");
    let seeds = SEEDS.get_or_init(CHOSEN.get_or_init(|| target).2);
    if let Some(folder) = env::var_os("FUZZ_SEEDS") {
        for (index, seed) in seeds.iter().enumerate() {
            fs::write(Path::new(&folder).join(format!("seed-{index}")), seed).expect("a folder");
        }
    }
    // libFuzzer saves the input when the process aborts.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    // SAFETY: `count` only prints.
    unsafe { nix::libc::atexit(count) }
}

extern "C" fn count() {
    let [refused, accepted] = VERDICTS.each_ref().map(|count| count.load(Relaxed));
    eprintln!("verdicts: {accepted} accepted, {refused} refused");
}

#[unsafe(export_name = "LLVMFuzzerTestOneInput")]
unsafe extern "C" fn test_one_input(start: *const u8, len: usize) -> c_int {
    // SAFETY: libFuzzer passes an allocation of that length, also for an empty input.
    let input = unsafe { slice::from_raw_parts(start, len) };
    let is_accepted = CHOSEN.get().expect("libFuzzer initializes first").1(input);
    VERDICTS[usize::from(is_accepted)].fetch_add(1, Relaxed);
    0
}

/// Changes the `len` bytes at `start`, where `room` fit, and returns their new length.
#[unsafe(export_name = "LLVMFuzzerCustomMutator")]
unsafe extern "C" fn mutate(start: *mut u8, len: usize, room: usize, seed: u32) -> usize {
    let (seeds, dice) = (SEEDS.get().expect("libFuzzer initializes first"), &mut Dice::new(seed));
    let put = |bytes: Vec<u8>| {
        let len = bytes.len().min(room);
        // SAFETY: libFuzzer lends that room.
        unsafe { start.copy_from(bytes.as_ptr(), len) };
        len
    };
    // Most of a corpus is inputs that are refused, so go back to a seed now and then.
    let len = if dice.below(4) == 0 { put(dice.pick(seeds).clone()) } else { len };
    #[cfg(fuzzing)]
    if dice.below(2) == 0 {
        unsafe extern "C" {
            fn LLVMFuzzerMutate(start: *mut u8, len: usize, room: usize) -> usize;
        }
        // SAFETY: it takes what it has given us.
        return unsafe { LLVMFuzzerMutate(start, len, room) };
    }
    // SAFETY: libFuzzer or `put` has written that many.
    let input = unsafe { slice::from_raw_parts(start, len) };
    let changed = swap_word(input, dice.pick(seeds).as_slice(), dice);
    put(changed)
}
