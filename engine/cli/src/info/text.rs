//! The text of `allfold info`.

use std::fmt::Display;
use std::time::Duration;

use allfold::transport::MAX_ALIGN;
use allfold::{Algorithm, Collective, Config, DataType, Fabric, Operator, Report, Simd};
use allfold::{MAX_CALLS_IN_FLIGHT, MAX_COMMUNICATORS, MAX_ELEMENT_BYTES, MAX_RANKS};
use allfold_bench::machine;
use allfold_shm::Geometry;

use super::{Survey, forced_algorithms, lowercase};
use crate::connection;

/// Names on one line. More would wrap in a terminal of 100 columns.
const NAMES_PER_LINE: usize = 9;

/// A label and its value. A line without a label continues the line above.
type Line = (String, String);

pub(super) fn sections(survey: &Survey) -> String {
    let sections = [
        ("machine", machine(survey)),
        ("transports", transports(survey)),
        ("fabric", fabric(survey)),
        ("types and their operators", types()),
        ("algorithms", algorithms()),
        ("settings", settings(&survey.config)),
        ("limits", limits()),
    ];
    let mut text = format!("allfold {}\n", env!("CARGO_PKG_VERSION"));
    for (title, lines) in sections {
        text += &format!("\n{title}\n");
        text.extend(lines.iter().map(|(label, value)| format!("  {label:19} {value}\n")));
    }
    text
}

fn line(label: impl Display, value: impl Display) -> Line {
    (label.to_string(), value.to_string())
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn machine(Survey { config, cpus, .. }: &Survey) -> Vec<Line> {
    let available = list(Simd::ALL.iter().filter(|simd| simd.is_available()));
    let chosen = config.simd.unwrap_or_else(Simd::best);
    vec![
        line("CPU", machine::cpu_model()),
        line("allowed CPUs", format!("{} ({} in all)", machine::cpu_list(cpus), cpus.len())),
        line("instruction sets", format!("{available} (using {chosen})")),
    ]
}

fn transports(survey: &Survey) -> Vec<Line> {
    let space = (survey.shm_free_bytes)
        .map_or("no limit".to_owned(), |bytes| format!("{} MiB free", bytes >> 20));
    let most = Geometry::tuned(2).part_bytes(2) >> 10;
    let mut lines = match &survey.shm_problem {
        Some(problem) => labelled("shm", format!("NOT USED: {problem}").split("; ")),
        None => vec![
            line("shm", format!("processes of one user that see the same /dev/shm; {space} there")),
            line("", format!("a rank takes up to {most} KiB for each communicator")),
        ],
    };
    lines.extend([
        line("tcp", "plain sockets: between hosts without an RDMA fabric"),
        line("ofi", "libfabric: between hosts with one, or wherever it is asked for"),
        line("loopback", "threads of one process, for tests"),
    ]);
    lines
}

/// The fabric that a job across hosts would use here, or why there is none. Then all available
/// fabrics.
fn fabric(Survey { fabric: chosen, offers, .. }: &Survey) -> Vec<Line> {
    let mut lines = match chosen {
        Ok(fabric @ Fabric { provider, device, interface, version, .. }) => {
            let warning = fabric.warning().unwrap_or_default();
            let mut lines = labelled("WARNING", warning.split_terminator("; "));
            lines.extend([
                line(
                    "libfabric",
                    if version.is_empty() { "not used: plain sockets" } else { version },
                ),
                line("provider", provider),
                line("device", device),
                line("interface", interface),
            ]);
            lines
        }
        Err(error) => labelled("unavailable", error.to_string().split("; ")),
    };
    let offer = |Fabric { provider, device, interface, version, .. }: &Fabric| match &**version {
        "" => format!("plain sockets, interface {interface}"),
        _ => format!("provider {provider}, device {device}, interface {interface}"),
    };
    lines.extend(labelled("on offer", offers.iter().map(offer)));
    lines
}

/// Types that have the same operators are listed together.
fn types() -> Vec<Line> {
    let operators = |of: DataType| Vec::from_iter(Operator::ALL.iter().filter(|op| op.fits(of)));
    let mut lines = Vec::new();
    for family in DataType::ALL.chunk_by(|&a, &b| operators(a) == operators(b)) {
        lines.extend(wrapped("types", family));
        lines.extend(wrapped("  take", &operators(family[0])));
    }
    lines
}

fn wrapped(label: &str, names: &[impl Display]) -> Vec<Line> {
    labelled(label, names.chunks(NAMES_PER_LINE).map(list))
}

/// A line for each value, and `label` on the first.
fn labelled(label: &str, values: impl Iterator<Item = impl Display>) -> Vec<Line> {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(values).map(|(label, value)| line(label, value)).collect()
}

fn algorithms() -> Vec<Line> {
    let served =
        |algorithm: Algorithm| Collective::ALL.iter().filter(move |&&of| algorithm.serves(of));
    Algorithm::ALL.iter().map(|&algorithm| line(algorithm, list(served(algorithm)))).collect()
}

/// Each value except the tuning file is written as its variable would accept it.
fn settings(config: &Config) -> Vec<Line> {
    let inherited = connection::fi_provider().map(|name| format!("auto (FI_PROVIDER is {name})"));
    let seconds =
        |limit: Option<Duration>| format!("{} s", limit.unwrap_or_default().as_secs_f64());
    let tuning = (config.tuning.as_ref()).map(|tuning| {
        format!("a file made with {} ranks over {}", tuning.ranks(), tuning.transport())
    });
    vec![
        line("ALLFOLD_TRANSPORT", lowercase(config.transport)),
        line("ALLFOLD_PROVIDER", config.provider.clone().or(inherited).unwrap_or("auto".into())),
        line("ALLFOLD_DEVICE", config.device.as_deref().unwrap_or("auto")),
        line("ALLFOLD_INTERFACE", config.interface.as_deref().unwrap_or("auto")),
        line("ALLFOLD_ALGORITHM", forced_algorithms(config).unwrap_or("auto".into())),
        line("ALLFOLD_ORDER", lowercase(config.order)),
        line("ALLFOLD_TUNING", tuning.unwrap_or_else(|| "none".to_owned())),
        line("ALLFOLD_TOPOLOGY", config.topology.map_or("auto".into(), |of| of.to_string())),
        line("ALLFOLD_SIMD", config.simd.map_or("auto".to_owned(), |simd| simd.to_string())),
        line("ALLFOLD_TIMEOUT", seconds(config.timeout)),
        line("ALLFOLD_SILENCE", seconds(config.silence)),
        line("ALLFOLD_THREADS", config.threads),
        line("ALLFOLD_PROGRESS", lowercase(config.progress)),
        line(
            "ALLFOLD_PROGRESS_CPU",
            config.progress_cpu.map_or("none".into(), |cpu| cpu.to_string()),
        ),
        line(
            "ALLFOLD_REPORT",
            if config.report == Report::Print { "on".into() } else { lowercase(config.report) },
        ),
        line(
            "ALLFOLD_TRACE",
            config.trace.as_ref().map_or("off".into(), |path| path.to_string_lossy()),
        ),
        line("ALLFOLD_LOG", if config.log { "on" } else { "off" }),
    ]
}

fn limits() -> Vec<Line> {
    vec![
        line("ranks", MAX_RANKS),
        line("communicators", format!("{MAX_COMMUNICATORS} at once, on each rank")),
        line("calls in flight", format!("{MAX_CALLS_IN_FLIGHT} on each communicator")),
        line("element size", format!("{} GiB", MAX_ELEMENT_BYTES >> 30)),
        line("element alignment", format!("{MAX_ALIGN} bytes")),
    ]
}
