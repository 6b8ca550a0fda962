//! What users write for the library: names, variables and tuning files.

use crate::base::{Config, ErrorKind, Tuning, Variables};
use allfold_kernels::{DataType, Operator, Simd};
use allfold_schedule::{Algorithm, Collective};
use std::fmt::{Debug, Display};
use std::str::FromStr;

include!("target.rs");

targets! {
    names: [
        spelled(Algorithm::ALL),
        spelled(Collective::ALL),
        spelled(DataType::ALL),
        spelled(Operator::ALL),
        spelled(Simd::ALL),
    ].concat(),
    variables: [
        "ALLFOLD_TRANSPORT=ofi\nALLFOLD_PROVIDER=tcp\nALLFOLD_DEVICE=auto\nALLFOLD_INTERFACE=ib0",
        "ALLFOLD_ALGORITHM=binomial,allreduce=tree:3,scan=chain,reduce=auto",
        "ALLFOLD_ALGORITHM=auto,multiring:2\nALLFOLD_ORDER=any",
        "ALLFOLD_SIMD=baseline\nALLFOLD_HOME=/opt",
        "ALLFOLD_TRACE=trace.json\nALLFOLD_REPORT=1\nALLFOLD_LOG=1",
        "ALLFOLD_PROGRESS=thread\nALLFOLD_THREADS=2",
        "ALLFOLD_TIMEOUT=2.5e-1 s\nALLFOLD_SILENCE=0",
    ],
    tuning: [
        include_str!("../tests/tuning-v1.toml"),
        include_str!("../tests/tuning-v2.toml"),
        "version=1\njob={ranks=65536,transport='shm+ofi'}\ncosts={latency_ns=1e9,message_ns=0,\
         transfer_ns_per_byte=0.0004,operator_ns_per_byte=0x10}",
    ],
}

fn spelled(all: &[impl Display]) -> Vec<String> {
    all.iter().map(ToString::to_string).collect()
}

fn names(input: &[u8]) -> bool {
    fn check<T: FromStr + Display + PartialEq + Debug>(text: &str) -> bool {
        let read = |text: &str| text.parse::<T>().ok();
        let value = read(text);
        assert_eq!(read(&format!(" {}\r\n", text.to_ascii_uppercase())), value);
        assert!(value.as_ref().is_none_or(|it| read(&it.to_string()) == value));
        value.is_some()
    }
    let text = &String::from_utf8_lossy(input);
    if let Ok(algorithm) = text.parse() {
        assert_eq!(allfold_schedule::unpack(allfold_schedule::pack(algorithm)), Some(algorithm));
    }
    check::<Algorithm>(text)
        | check::<Collective>(text)
        | check::<DataType>(text)
        | check::<Operator>(text)
        | check::<Simd>(text)
}

/// A line for each, as `NAME=VALUE`.
fn variables(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let read = |retype: fn(&str) -> String| {
        let all = text.lines().filter_map(|line| line.split_once('='));
        // That one is a path, which would be opened.
        let all = all.filter(|(name, _)| *name != "ALLFOLD_TUNING");
        Config::from_variables(&Variables::new(all.map(|(name, value)| (name, retype(value)))))
    };
    let config = read(str::to_owned);
    assert_eq!(read(|value| format!("\t{value} \r")), config);
    // These are the system's names and a path, which are passed on as they are.
    let ours =
        |config| Config { provider: None, device: None, interface: None, trace: None, ..config };
    assert_eq!(read(str::to_ascii_uppercase).ok().map(ours), config.clone().ok().map(ours));
    match &config {
        Ok(config) => {
            assert!(config.check().is_ok());
            let forced = config.algorithms.iter().map(|(of, forced)| format!("{of}={forced},"));
            let again = Variables::new([("ALLFOLD_ALGORITHM", String::from_iter(forced))]);
            assert_eq!(Config::from_variables(&again).unwrap().algorithms, config.algorithms);
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidSetting),
    }
    config.is_ok()
}

fn tuning(input: &[u8]) -> bool {
    let Ok(tuning) = String::from_utf8_lossy(input).parse::<Tuning>() else { return false };
    let printed = tuning.to_string();
    assert_eq!(printed.parse().as_ref(), Ok(&tuning));
    assert_eq!(printed.replace('\n', "\r\n").parse(), Ok(tuning));
    true
}
