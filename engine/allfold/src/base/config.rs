//! A job's settings, and how their values are written.

use super::error::{Error, ErrorKind, Result};
use super::limits::MAX_RANKS;
use super::tuning::Tuning;
use super::variables::Variables;
use allfold_kernels::{Kernels, Simd};
use allfold_schedule::{Algorithm, Collective, Shape, Topology};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

/// Long enough for a rank to write a checkpoint, and short enough to save most of a batch job's hours.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);

/// The most threads of a rank. No piece of a vector has parts for more.
const MAX_THREADS: usize = 256;

/// The ways to write yes and no.
const SWITCH: [(&str, bool); 8] = [
    ("1", true),
    ("0", false),
    ("yes", true),
    ("no", false),
    ("on", true),
    ("off", false),
    ("true", true),
    ("false", false),
];

/// Which transport connects the ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportKind {
    /// Shared memory between the ranks that can share it. Between the others libfabric, if a host has an RDMA
    /// fabric or a provider or device is asked for, and otherwise plain TCP.
    #[default]
    Auto,
    /// POSIX shared memory only.
    Shm,
    /// libfabric only, also within a node.
    Ofi,
    /// Plain TCP only, also within a node.
    Tcp,
}

/// Whether the reduction order is fixed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// One tree for each number of ranks, so that results can be repeated bit for bit.
    #[default]
    Fixed,
    /// Whatever is fastest, for commutative operators. It allows another order, and promises none.
    Any,
}

/// Which threads advance started calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// The program's own threads, while they are inside allfold. The *progress thread* serves only calls that
    /// are awaited as futures.
    #[default]
    Caller,
    /// The progress thread too. A process has one, which sleeps while no call is under way. The operator of a
    /// started call may run on it.
    Thread,
}

/// Whether each rank counts and times its calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Report {
    /// Not unless there is a trace.
    #[default]
    Off,
    /// Yes, for [`Communicator::statistics`](crate::Communicator::statistics).
    Quiet,
    /// Yes, and a table is printed on standard error at the end.
    Print,
}

/// A job's settings. All ranks must agree on `transport`, `algorithms`, `order`, `tuning`, `topology`, `report` and
/// whether there is a `trace`, and end up with the same provider.
///
/// ```
/// use allfold::{Algorithm, Collective, Config};
///
/// let mut config = Config::default();
/// config.algorithms.insert(Collective::Allreduce, Algorithm::Pairwise);
/// config.timeout = Some(std::time::Duration::from_secs(60));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// `ALLFOLD_TRANSPORT`.
    pub transport: TransportKind,
    /// `ALLFOLD_PROVIDER`: libfabric's provider, such as `tcp`. Without one it is that in
    /// `FI_PROVIDER`, or else verbs where there is a device for it, or else tcp. The provider, device
    /// and interface count only where the fabric is used. One that is named and missing is an error.
    pub provider: Option<String>,
    /// `ALLFOLD_DEVICE`: this rank's device, such as `mlx5_1`.
    pub device: Option<String>,
    /// `ALLFOLD_INTERFACE`: this rank's network interface, such as `ib0`, or an address or a subnet.
    pub interface: Option<String>,
    /// `ALLFOLD_ALGORITHM`: the collectives whose algorithm is forced. Sub-cube and segmented
    /// allreduces are calls of their own, and keep theirs.
    pub algorithms: BTreeMap<Collective, Algorithm>,
    /// `ALLFOLD_ORDER`.
    pub order: Order,
    /// `ALLFOLD_TUNING`, the path of a file: measured costs, which replace the built-in ones. They
    /// serve all communicators of the job.
    pub tuning: Option<Tuning>,
    /// `ALLFOLD_TOPOLOGY`: the machine to plan for, as if each host's ranks were bound to its cores
    /// in order. With `None`, each rank reads from sysfs where its CPUs are.
    pub topology: Option<Topology>,
    /// `ALLFOLD_SIMD`: the kernels' instruction set, or `None` for the best that the CPU has.
    pub simd: Option<Simd>,
    /// `ALLFOLD_TIMEOUT`: how long a call or the start-up may make no progress. `None` or zero
    /// means for ever.
    pub timeout: Option<Duration>,
    /// `ALLFOLD_SILENCE`: how long another host may answer nothing before its ranks count as dead, and how
    /// long a message may take before its connection counts as broken. `None` or zero means for ever.
    pub silence: Option<Duration>,
    /// `ALLFOLD_PROGRESS`.
    pub progress: Progress,
    /// `ALLFOLD_PROGRESS_CPU`: the CPU to which the progress thread is bound. With `None` it may run where
    /// the thread that first needs it may. If a process is in several jobs, the last binding counts.
    pub progress_cpu: Option<usize>,
    /// `ALLFOLD_THREADS`: the threads among which this rank divides a long fold or copy, from 1 to 256. The
    /// number changes no result.
    pub threads: usize,
    /// `ALLFOLD_REPORT`.
    pub report: Report,
    /// `ALLFOLD_TRACE`: the file that gets a timeline of all ranks' calls, in Chrome's JSON trace format. It is replaced.
    pub trace: Option<PathBuf>,
    /// `ALLFOLD_LOG`: whether this rank prints on standard error what start-up chooses, and why.
    pub log: bool,
    /// Whether the variables have asked for a record, which then serves the whole process.
    pub(crate) is_of_process: bool,
    /// `ALLFOLD_MPI_REPORT`: whether the MPI drop-in reports at the end what it has handled. Only the
    /// drop-in reads this field.
    #[doc(hidden)]
    pub mpi_report: bool,
    /// Caps a piece, so that tests reach pipelining with short vectors. Not part of the stable API.
    #[doc(hidden)]
    pub piece_bytes: Option<usize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transport: TransportKind::default(),
            provider: None,
            device: None,
            interface: None,
            algorithms: BTreeMap::new(),
            order: Order::default(),
            tuning: None,
            topology: None,
            simd: None,
            timeout: Some(DEFAULT_TIMEOUT),
            silence: Some(allfold_net::DEFAULT_SILENCE),
            progress: Progress::default(),
            progress_cpu: None,
            threads: 1,
            report: Report::default(),
            trace: None,
            log: false,
            is_of_process: false,
            mpi_report: false,
            piece_bytes: None,
        }
    }
}

impl Config {
    /// The defaults, overridden by the `ALLFOLD_` variables. Case and surrounding space do not
    /// matter in values, and an empty variable counts as unset.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(&Variables::from_env())
    }

    /// The defaults, overridden by the environment if asked, and then by each `NAME=VALUE`. Not part of the
    /// stable API.
    #[doc(hidden)]
    pub fn from_assignments(reads_env: bool, assignments: &[impl AsRef<str>]) -> Result<Self> {
        let mut variables = if reads_env { Variables::from_env() } else { Variables::default() };
        assignments.iter().try_for_each(|assignment| variables.assign(assignment.as_ref()))?;
        Self::from_variables(&variables)
    }

    pub(crate) fn from_variables(variables: &Variables) -> Result<Self> {
        variables.check_spelling()?;
        let mut config = Self::default();
        let transports = [
            ("auto", TransportKind::Auto),
            ("shm", TransportKind::Shm),
            ("tcp", TransportKind::Tcp),
            ("ofi", TransportKind::Ofi),
        ];
        let orders = [("fixed", Order::Fixed), ("any", Order::Any)];
        variables
            .set(&mut config.transport, "ALLFOLD_TRANSPORT", |text| one_of(&transports, text))?;
        let name =
            |variable| variables.get(variable).filter(|name| !is_auto(name)).map(str::to_owned);
        [config.provider, config.device, config.interface] =
            ["ALLFOLD_PROVIDER", "ALLFOLD_DEVICE", "ALLFOLD_INTERFACE"].map(name);
        variables.set(&mut config.algorithms, "ALLFOLD_ALGORITHM", parse_algorithms)?;
        variables.set(&mut config.order, "ALLFOLD_ORDER", |text| one_of(&orders, text))?;
        variables.set(&mut config.tuning, "ALLFOLD_TUNING", |path| {
            Tuning::read(path.as_ref()).map(Some)
        })?;
        variables.set(&mut config.topology, "ALLFOLD_TOPOLOGY", |text| {
            (!is_auto(text)).then(|| parse(text)).transpose()
        })?;
        variables.set(&mut config.simd, "ALLFOLD_SIMD", parse_simd)?;
        variables.set(&mut config.timeout, "ALLFOLD_TIMEOUT", parse_timeout)?;
        variables.set(&mut config.silence, "ALLFOLD_SILENCE", parse_timeout)?;
        let threads = [("caller", Progress::Caller), ("thread", Progress::Thread)];
        variables.set(&mut config.progress, "ALLFOLD_PROGRESS", |text| one_of(&threads, text))?;
        variables.set(&mut config.progress_cpu, "ALLFOLD_PROGRESS_CPU", |text| {
            let cpu = (!is_auto(text)).then(|| text.parse()).transpose();
            cpu.map_err(|_| "expected the number of a CPU, such as 3, or auto".to_owned())
        })?;
        variables.set(&mut config.threads, "ALLFOLD_THREADS", |text| {
            check_threads(text.parse().unwrap_or(0))
        })?;
        variables.set(&mut config.report, "ALLFOLD_REPORT", |text| {
            let switch =
                SWITCH.map(|(name, is_on)| (name, if is_on { Report::Print } else { Report::Off }));
            one_of(&[&switch[..], &[("quiet", Report::Quiet)]].concat(), text)
        })?;
        variables.set(&mut config.trace, "ALLFOLD_TRACE", |text| match one_of(&SWITCH, text) {
            Ok(true) => Err("expected the path of a file, such as trace.json".to_owned()),
            switch => Ok(switch.is_err().then(|| text.into())),
        })?;
        config.is_of_process = config.records();
        variables.set(&mut config.log, "ALLFOLD_LOG", |text| one_of(&SWITCH, text))?;
        variables
            .set(&mut config.mpi_report, "ALLFOLD_MPI_REPORT", |text| one_of(&SWITCH, text))?;
        Ok(config)
    }

    /// Checks what the fields' types cannot, and returns the kernels to use.
    pub(crate) fn check(&self) -> Result<Kernels> {
        let invalid = |problem| Error::local(ErrorKind::InvalidSetting, problem);
        if let Some(cpu) = self.progress_cpu.filter(|&cpu| cpu >= MAX_RANKS) {
            return Err(invalid(format!(
                "ALLFOLD_PROGRESS_CPU is {cpu}, but no machine has that CPU"
            )));
        }
        check_threads(self.threads).map_err(|problem| {
            invalid(format!("ALLFOLD_THREADS is {}: {problem}", self.threads))
        })?;
        for (&collective, &algorithm) in &self.algorithms {
            check_serves(algorithm, collective).map_err(invalid)?;
        }
        self.simd.map_or(Ok(Kernels::best()), kernels_for).map_err(invalid)
    }

    /// The settings that ranks must agree on, as text that is equal if they are.
    pub(crate) fn shared_part(&self) -> String {
        let Self { transport, algorithms, order, tuning, topology, piece_bytes, .. } = self;
        let forced: Vec<_> =
            algorithms.iter().map(|(of, forced)| format!("{of}={forced}")).collect();
        let forced = if forced.is_empty() { "auto".to_owned() } else { forced.join(",") };
        let cap = piece_bytes.map_or(String::new(), |bytes| format!(", pieces of {bytes} bytes"));
        let tuning = tuning.as_ref().map_or("none".to_owned(), Tuning::summary);
        let topology = topology.map_or(String::new(), |machine| format!(", topology {machine}"));
        let trace = if self.trace.is_some() { ", a trace" } else { "" };
        let record = if self.records() {
            format!(", report {:?}{trace}", self.report)
        } else {
            String::new()
        };
        format!(
            "transport {transport:?}, algorithm {forced}, order {order:?}, tuning {tuning}{topology}{record}{cap}"
        )
        .to_lowercase()
    }

    /// Whether calls are counted and timed. Not part of the stable API.
    #[doc(hidden)]
    pub fn records(&self) -> bool {
        self.report != Report::Off || self.trace.is_some()
    }

    pub(crate) fn fabric_request(&self) -> allfold_ofi::Wish {
        let is_a_name = |name: &String| !is_auto(name) && !name.trim().is_empty();
        let [provider, device, interface] = [&self.provider, &self.device, &self.interface]
            .map(|name| name.clone().filter(is_a_name));
        allfold_ofi::Wish { provider, device, interface }
    }

    pub(crate) fn longest_silence(&self) -> Duration {
        self.silence.filter(|silence| !silence.is_zero()).unwrap_or(Duration::MAX)
    }

    pub(crate) fn cap_round_bytes(&self, round_bytes: usize) -> usize {
        let least = allfold_transport::MAX_ALIGN;
        self.piece_bytes.map_or(round_bytes, |cap| round_bytes.min(cap.max(least)))
    }
}

fn one_of<T: Copy>(choices: &[(&str, T)], text: &str) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        format!("the valid values are {}", names.join(", "))
    })
}

fn is_auto(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("auto")
}

/// `COLLECTIVE=ALGORITHM,...`. An algorithm alone stands for all collectives that it serves, and a
/// later item wins over an earlier one.
fn parse_algorithms(text: &str) -> Result<BTreeMap<Collective, Algorithm>, String> {
    let mut forced = BTreeMap::new();
    for item in text.split(',').filter(|item| !item.trim().is_empty()) {
        let (collective, name) = match item.split_once('=') {
            Some((collective, name)) => (Some(parse::<Collective>(collective)?), name),
            None => (None, item),
        };
        let algorithm = if is_auto(name) { None } else { Some(parse::<Algorithm>(name)?) };
        match (collective, algorithm) {
            (Some(collective), Some(algorithm)) => {
                check_serves(algorithm, collective)?;
                forced.insert(collective, algorithm);
            }
            (None, Some(algorithm)) => {
                let served = Collective::ALL.iter().filter(|&&of| algorithm.serves(of));
                forced.extend(served.map(|&of| (of, algorithm)));
            }
            (_, None) => forced.retain(|&of, _| collective.is_some_and(|freed| freed != of)),
        }
    }
    Ok(forced)
}

fn parse<T: std::str::FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

fn check_serves(algorithm: Algorithm, collective: Collective) -> Result<(), String> {
    // With a commutative operator, the ranks and the root make no difference.
    allfold_schedule::check(algorithm, Shape::new(collective, 1), true).map_err(|no| no.to_string())
}

fn check_threads(threads: usize) -> Result<usize, String> {
    let is_valid = (1..=MAX_THREADS).contains(&threads);
    is_valid.then_some(threads).ok_or(format!("expected a whole number from 1 to {MAX_THREADS}"))
}

fn parse_simd(text: &str) -> Result<Option<Simd>, String> {
    if is_auto(text) {
        return Ok(None);
    }
    let simd = parse::<Simd>(text).map_err(|problem| format!("{problem}, and auto"))?;
    kernels_for(simd).map(|_| Some(simd))
}

fn kernels_for(simd: Simd) -> Result<Kernels, String> {
    Kernels::new(simd).ok_or_else(|| {
        let available = Simd::ALL.iter().filter(|simd| simd.is_available());
        let available: Vec<_> = available.map(Simd::to_string).collect();
        format!("this CPU lacks {simd}; it has {}", available.join(", "))
    })
}

fn parse_timeout(text: &str) -> Result<Option<Duration>, String> {
    let seconds = text.strip_suffix(['s', 'S']).unwrap_or(text).trim_end().parse().ok();
    match seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        Some(timeout) => Ok(Some(timeout).filter(|timeout| !timeout.is_zero())),
        None => Err("expected a number of seconds, such as 60 or 0.5, or 0 for no limit".into()),
    }
}

#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/settings.rs"]
mod fuzz;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::variables::VARIABLES;

    fn read(name: &str, value: &str) -> Result<Config> {
        Config::from_variables(&Variables::new([(name, value)]))
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(read("ALLFOLD_TRANSPORT", " SHM\r\n").unwrap().transport, TransportKind::Shm);
        assert_eq!(read("ALLFOLD_ORDER", "Any").unwrap().order, Order::Any);
        assert_eq!(read("ALLFOLD_SIMD", "Baseline ").unwrap().simd, Some(Simd::Baseline));
        assert_eq!(read("ALLFOLD_SIMD", "AUTO").unwrap().simd, None);
        assert_eq!(read("ALLFOLD_TIMEOUT", "0").unwrap().timeout, None);
        assert_eq!(read("ALLFOLD_SILENCE", "3 s").unwrap().longest_silence().as_secs(), 3);
        assert_eq!(read("ALLFOLD_SILENCE", "0").unwrap().longest_silence(), Duration::MAX);
        assert_eq!(read("ALLFOLD_PROGRESS", " Thread\n").unwrap().progress, Progress::Thread);
        assert_eq!(read("ALLFOLD_PROGRESS_CPU", " 3 ").unwrap().progress_cpu, Some(3));
        assert_eq!(read("ALLFOLD_THREADS", " 8\n").unwrap().threads, 8);
        assert_eq!(read("ALLFOLD_REPORT", " Quiet").unwrap().report, Report::Quiet);
        assert_eq!(read("ALLFOLD_REPORT", "ON\r").unwrap().report, Report::Print);
        assert_eq!(read("ALLFOLD_TRACE", " A b.json\n").unwrap().trace, Some("A b.json".into()));
        assert_eq!(read("ALLFOLD_TRACE", "Off"), Ok(Config::default()));
        assert!(read("ALLFOLD_LOG", "True").unwrap().log);
        assert!(read("ALLFOLD_MPI_REPORT", " Yes").unwrap().mpi_report);
        for text in ["socket:2 l3:8 core:6", " Package = 2,L3Cache: 8,\tCORES 6\r\n"] {
            let topology = read("ALLFOLD_TOPOLOGY", text).unwrap().topology.unwrap();
            assert_eq!(topology.to_string(), "socket:2 l3:8 core:6");
        }
        assert_eq!(read("ALLFOLD_TOPOLOGY", "Auto").unwrap().topology, None);
        for half in ["0.5", ".5 s", "5e-1S"] {
            let timeout = read("ALLFOLD_TIMEOUT", half).unwrap().timeout;
            assert_eq!(timeout, Some(Duration::from_millis(500)));
        }
        for name in VARIABLES {
            assert_eq!(read(name, "  "), Ok(Config::default()));
        }
    }

    #[test]
    fn later_algorithms_win_over_earlier_ones() {
        let text = "Binomial, ALLREDUCE = recursive_doubling ,reduce=auto, reduce_scatter=flat,";
        assert_eq!(
            Vec::from_iter(read("ALLFOLD_ALGORITHM", text).unwrap().algorithms),
            [
                (Collective::Allreduce, Algorithm::RecursiveDoubling),
                (Collective::Scan, Algorithm::Binomial),
                (Collective::Exscan, Algorithm::Binomial),
                (Collective::ReduceScatter, Algorithm::Flat),
                (Collective::Broadcast, Algorithm::Binomial),
                (Collective::Gather, Algorithm::Binomial),
                (Collective::Scatter, Algorithm::Binomial),
            ]
        );
        assert_eq!(read("ALLFOLD_ALGORITHM", "flat,auto"), Ok(Config::default()));
    }

    #[test]
    fn what_is_not_understood_is_refused_with_what_would_be() {
        for (name, value, cure) in [
            (
                "ALLFOLD_TRANSPORT",
                "udp",
                "ALLFOLD_TRANSPORT=\"udp\": the valid values are auto, shm, tcp, ofi",
            ),
            ("ALLFOLD_PROGRESS", "1", "caller, thread"),
            ("ALLFOLD_PROGRESS_CPU", "2-3", "the number of a CPU"),
            ("ALLFOLD_THREADS", "0", "from 1 to 256"),
            ("ALLFOLD_THREADS", "many", "from 1 to 256"),
            ("ALLFOLD_ORDER", "1", "fixed, any"),
            ("ALLFOLD_MPI_REPORT", "2", "1, 0, yes"),
            ("ALLFOLD_REPORT", "all", "true, false, quiet"),
            ("ALLFOLD_TRACE", "1", "the path of a file"),
            ("ALLFOLD_LOG", "debug", "1, 0, yes"),
            ("ALLFOLD_SIMD", "sse9", "baseline, and auto"),
            ("ALLFOLD_ALGORITHM", "allreduce=best", "names are flat, sliced"),
            ("ALLFOLD_ALGORITHM", "sum=flat", "names are allreduce, reduce"),
            ("ALLFOLD_ALGORITHM", "barrier=sliced", "flat, recursive-doubling, hierarchical can"),
            ("ALLFOLD_TOPOLOGY", "2x64", "\"2x64\" is not a level; a topology gives"),
            ("ALLFOLD_TOPOLOGY", "l3:8 socket:2 core:8", "socket is repeated or out of order"),
            ("ALLFOLD_TOPOLOGY", "socket:0 core:8", "socket needs a number from 1"),
            ("ALLFOLD_TOPOLOGY", "socket:2", "the cores are missing"),
            ("ALLFOLD_TOPOLOGY", "l3:65536 core:65536", "more than 65536 cores"),
            ("ALLFOLD_TIMEOUT", "-1", "seconds"),
            ("ALLFOLD_TIMEOUT", "5ms", "seconds"),
            ("ALLFOLD_TIMEOUT", "nan", "seconds"),
            ("ALLFOLD_TIME_OUT", "5", "did you mean ALLFOLD_TIMEOUT?"),
            ("ALLFOLD_ALGO", "ring", "did you mean ALLFOLD_ALGORITHM?"),
            ("allfold_topo", "auto", "did you mean ALLFOLD_TOPOLOGY?"),
            ("allfold_simd", "avx2", "did you mean ALLFOLD_SIMD?"),
            ("XXALLFOLD_TIMEOUT", "5", "did you mean ALLFOLD_TIMEOUT?"),
            ("ALKFOLT_TIMEOUT", "5", "did you mean ALLFOLD_TIMEOUT?"),
        ] {
            let error = read(name, value).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidSetting);
            assert!(error.to_string().contains(cure), "{error}");
        }
        let misspelt = VARIABLES.iter().map(|name| (name.to_lowercase(), "1"));
        let error = Variables::new(misspelt).check_spelling().unwrap_err();
        assert!(error.to_string().starts_with("allfold_algorithm is not"), "{error}");
        for name in ["ALLFOLD_HOME", "ALLFOLD_REPO"] {
            assert_eq!(read(name, "/opt"), Ok(Config::default()));
        }
    }

    #[test]
    fn an_instruction_set_that_the_cpu_lacks_is_refused() {
        let foreign = Simd::ALL.iter().find(|simd| !simd.is_available()).unwrap();
        let error = read("ALLFOLD_SIMD", &foreign.to_string()).unwrap_err();
        assert!(error.to_string().contains(&format!("lacks {foreign}; it has ")), "{error}");
    }
}
