//! The JSON document of `allfold info`. `docs/simulation.md` describes its fields.

use std::fmt::Display;

use allfold::transport::MAX_ALIGN;
use allfold::{Algorithm, Collective, Config, DataType, Fabric, Operator, Simd};
use allfold::{MAX_CALLS_IN_FLIGHT, MAX_COMMUNICATORS, MAX_ELEMENT_BYTES, MAX_RANKS};
use allfold_bench::machine;
use serde_json::{Value, json};

use super::{Survey, forced_algorithms, lowercase};

/// Fields may be added under one version, but none is ever renamed, removed or given a new meaning.
const FORMAT_VERSION: u32 = 1;

pub(super) fn document(survey: &Survey) -> Value {
    let data_type = |&of: &DataType| {
        let operators = names(Operator::ALL.iter().filter(|op| op.fits(of)));
        json!({ "name": of.to_string(), "size_bytes": of.size(), "operators": operators })
    };
    let algorithm = |&one: &Algorithm| {
        json!({
            "name": one.to_string(),
            "collectives": names(Collective::ALL.iter().filter(|&&of| one.serves(of))),
            "keeps_default_bits": one.keeps_default_bits(),
        })
    };
    json!({
        "version": FORMAT_VERSION,
        "allfold_version": env!("CARGO_PKG_VERSION"),
        "command": "info",
        "machine": {
            "cpu_model": machine::cpu_model(),
            "cpus": survey.cpus,
            "simd": survey.config.simd.unwrap_or_else(Simd::best).to_string(),
            "simd_available": names(Simd::ALL.iter().filter(|simd| simd.is_available())),
        },
        "shm": { "problem": survey.shm_problem, "free_bytes": survey.shm_free_bytes },
        "fabric": {
            "chosen": survey.fabric.as_ref().ok().map(fabric),
            "problem": survey.fabric.as_ref().err().map(ToString::to_string),
            "warning": survey.fabric.as_ref().ok().and_then(Fabric::warning),
            "available": Vec::from_iter(survey.offers.iter().map(fabric)),
        },
        "types": Vec::from_iter(DataType::ALL.iter().map(data_type)),
        "algorithms": Vec::from_iter(Algorithm::ALL.iter().map(algorithm)),
        "settings": settings(&survey.config),
        "limits": {
            "ranks": MAX_RANKS,
            "communicators": MAX_COMMUNICATORS,
            "calls_in_flight": MAX_CALLS_IN_FLIGHT,
            "element_bytes": MAX_ELEMENT_BYTES,
            "element_alignment": MAX_ALIGN,
        },
    })
}

fn names(items: impl Iterator<Item = impl Display>) -> Vec<String> {
    items.map(|item| item.to_string()).collect()
}

fn fabric(Fabric { transport, provider, device, interface, version, .. }: &Fabric) -> Value {
    json!({
        "transport": lowercase(transport),
        "provider": provider,
        "device": device,
        "interface": interface,
        "library": version,
    })
}

fn settings(config: &Config) -> Value {
    let tuning = (config.tuning.as_ref())
        .map(|tuning| json!({ "ranks": tuning.ranks(), "transport": tuning.transport() }));
    json!({
        "transport": lowercase(config.transport),
        "provider": config.provider,
        "device": config.device,
        "interface": config.interface,
        "algorithm": forced_algorithms(config),
        "order": lowercase(config.order),
        "tuning": tuning,
        "topology": config.topology.map(|topology| topology.to_string()),
        "simd": config.simd.map(|simd| simd.to_string()),
        "timeout_s": config.timeout.map(|limit| limit.as_secs_f64()),
        "silence_s": config.silence.map(|limit| limit.as_secs_f64()),
        "threads": config.threads,
        "progress": lowercase(config.progress),
        "progress_cpu": config.progress_cpu,
        "report": lowercase(config.report),
        "trace": config.trace.as_ref().map(|path| path.to_string_lossy()),
        "log": config.log,
    })
}
