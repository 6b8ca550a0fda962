//! Made-up variables, and a mock of a PMI-1 server.

use super::find::find_launch;
use super::launcher::Launcher;
use super::pmi::{Pmi, inherited_socket, is_one_node};
use super::session::{self, Session};
use crate::base::{ErrorKind, Result, Variables};
use crate::bootstrap::digest::hex;
use crate::bootstrap::launch::Launch;
use allfold_oob::{Deadline, random};
use rustc_hash::FxHashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

const STEP: &str = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
const TORCH: &str = "RANK=2 WORLD_SIZE=4 MASTER_ADDR=node1 MASTER_PORT=29500";
const PMIX: &str = "PMIX_NAMESPACE=job PMIX_RANK=0";
const PMI: &str = "PMI_RANK=0 PMI_SIZE=3";

fn variables(settings: &[&str]) -> Variables {
    let words = settings.iter().flat_map(|settings| settings.split_whitespace());
    Variables::new(words.map(|setting| setting.split_once('=').unwrap()))
}

/// Each of `layers` is started by the one before, and inherits its variables.
fn innermost(layers: &[&str]) -> Launcher {
    let own = variables(layers);
    let present = Vec::from_iter(Launcher::ALL.into_iter().filter(|it| it.is_present(&own)));
    let ancestors =
        Vec::from_iter((0..layers.len()).rev().map(|depth| variables(&layers[..depth])));
    Launcher::innermost_of(&present, &own, &ancestors).unwrap()
}

#[test]
fn the_innermost_launcher_wins() {
    let all = [
        (STEP, Launcher::Slurm),
        (TORCH, Launcher::Torchrun),
        (PMIX, Launcher::Pmix),
        (PMI, Launcher::Pmi),
    ];
    for (outer, _) in all {
        for (inner, launcher) in all {
            assert_eq!(innermost(&[outer, inner, "SHLVL=2"]), launcher, "{inner} in {outer}");
        }
    }
    assert_eq!(innermost(&[&format!("{STEP} {PMI}")]), Launcher::Pmi);
    assert_eq!(innermost(&[&format!("{STEP} {PMIX}")]), Launcher::Pmix);
    assert_eq!(innermost(&[STEP, "WORLD_SIZE=2"]), Launcher::Slurm);
    assert_eq!(innermost(&[STEP, "RANK=0 WORLD_SIZE=1"]), Launcher::Slurm);
}

#[test]
fn an_allocation_or_a_job_of_one_leaves_a_process_alone() {
    for alone in [
        &["SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=8 ALLFOLD_ROOT=node1:7 ALLFOLD_TOKEN=t"][..],
        &["SLURM_STEP_ID=4294967290 SLURM_PROCID=0 SLURM_NTASKS=8"],
        &[STEP, "RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=none"],
        &[PMIX, "OMPI_COMM_WORLD_SIZE=1"],
    ] {
        assert!(find_launch(&variables(alone), None).unwrap().is_none(), "{alone:?}");
    }
}

#[test]
fn the_variables_say_where_ranks_meet() {
    let launch = |settings: &[&str]| find_launch(&variables(settings), None).unwrap().unwrap();
    let told = "ALLFOLD_ROOT=node1:7 ALLFOLD_TOKEN=secret";
    let task = "SLURM_PROCID=0 SLURM_NTASKS=5";
    for (launcher, expected) in [(STEP, (1, 2)), (task, (0, 5)), (TORCH, (2, 4)), (PMI, (0, 3))] {
        let Launch { rank, size, root, token, .. } = launch(&[launcher, told]);
        assert_eq!(((rank, size), &*root), (expected, "node1:7"));
        assert!(token.unwrap().starts_with("secret "));
    }
    assert_eq!(launch(&[TORCH, "ALLFOLD_TOKEN=t"]).root, "node1:29501");
    assert_eq!(launch(&[TORCH, "ALLFOLD_TOKEN=t MASTER_ADDR=fd00::1"]).root, "[fd00::1]:29501");

    let mut roots = [
        &[STEP, "SLURM_STEP_NUM_NODES=1"][..],
        &[STEP, "SLURM_STEP_NUM_NODES=1 SLURM_STEP_ID=1 ALLFOLD_ROOT=/opt/allfold"],
        &[TORCH, "LOCAL_WORLD_SIZE=4"],
        &[TORCH, "LOCAL_WORLD_SIZE=4 ALLFOLD_TOKEN=one"],
        &[TORCH, "LOCAL_WORLD_SIZE=4 ALLFOLD_TOKEN=two"],
        &[TORCH, "LOCAL_WORLD_SIZE=4 TORCHELASTIC_RESTART_COUNT=1"],
        &[TORCH, "MASTER_ADDR=LocalHost MASTER_PORT=1"],
    ]
    .map(|settings| launch(settings).root);
    roots.sort();
    assert!(roots.iter().all(|root| root.starts_with('@')) && roots.is_sorted_by(|a, b| a < b));
}

#[test]
fn jobs_that_inherit_one_token_do_not_prove_the_same() {
    let token = |settings: &[&str]| {
        let settings = [settings, &["ALLFOLD_ROOT=node1:7 ALLFOLD_TOKEN=secret"]].concat();
        find_launch(&variables(&settings), None).unwrap().unwrap().token
    };
    let open_mpi = format!("{PMIX} OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2");
    for (launcher, peer, stranger) in [
        (STEP, "SLURM_PROCID=0", "SLURM_STEP_ID=1"),
        (STEP, "SLURM_PROCID=0", "SLURM_JOB_ID=8"),
        (TORCH, "RANK=1 MASTER_ADDR=localhost", "MASTER_PORT=29400"),
        (TORCH, "RANK=1 TORCHELASTIC_RESTART_COUNT=1", "TORCHELASTIC_RUN_ID=other"),
        (&open_mpi, "PMIX_RANK=1 OMPI_COMM_WORLD_RANK=1", "PMIX_NAMESPACE=other"),
        (PMI, "PMI_RANK=1", "PMI_JOBID=7.1"),
    ] {
        assert_eq!(token(&[launcher]), token(&[launcher, peer]), "{peer}");
        assert_ne!(token(&[launcher]), token(&[launcher, stranger]), "{stranger}");
    }
}

#[test]
fn one_of_many_with_no_way_to_meet_is_told_what_to_do() {
    for (settings, cure) in [
        (&[STEP, "SLURM_STEP_NUM_NODES=2"][..], "srun --mpi=pmi2"),
        (&[STEP, "ALLFOLD_ROOT=node1:7"], "ALLFOLD_TOKEN"),
        (&[TORCH, "LOCAL_WORLD_SIZE=2"], "set ALLFOLD_TOKEN to the same"),
        (&["SLURM_JOB_ID=7 SLURM_PROCID=1 SLURM_NTASKS=2"], "one of 2 ranks"),
        (&["WORLD_SIZE=4"], "but RANK is not"),
        (&["PMI_FD=5"], "but PMI_SIZE is not"),
        (&[PMI], "PMI_FD is not set"),
        (&[PMI, "PMI_FD=99999"], "PMI_FD=99999 is not its launcher's socket"),
        (&[TORCH, "ALLFOLD_TOKEN=t MASTER_ADDR=a:1,b"], "expected a host"),
        (&[TORCH, "ALLFOLD_TOKEN=t MASTER_ADDR=@a"], "expected a host"),
        (&[TORCH, "RANK=4"], "rank 4 is out of range"),
        (&[TORCH, "WORLD_SIZE=many"], "expected a whole number"),
    ] {
        let error = find_launch(&variables(settings), None).unwrap_err().to_string();
        assert!(error.contains(cure), "{error}");
    }
}

#[test]
fn a_file_of_the_programs_own_is_not_taken_for_the_launchers_socket() {
    let (socket, _peer) = UnixStream::pair().unwrap();
    let socket = socket2::Socket::from(socket);
    socket.set_cloexec(false).unwrap();
    let file = tempfile::tempfile().unwrap();
    for number in [socket.as_raw_fd(), file.as_raw_fd(), -1] {
        assert!(inherited_socket(&variables(&[&format!("PMI_FD={number}")])).is_err());
    }
}

#[test]
fn a_mapping_tells_one_node_from_several() {
    assert!(is_one_node("(vector,(0,1,4))") && is_one_node("(vector,(0,1,1),(0,1,2))"));
    for several in ["(vector,(0,2,2))", "(vector,(0,1,3),(1,1,2))", "(vector,(0,12,1))", ""] {
        assert!(!is_one_node(several), "{several}");
    }
}

/// As odd as the protocol allows: words in any order, more space, unknown keys, and often no `rc`.
struct Server {
    name: String,
    size: usize,
    mapping: &'static str,
    barrier: Barrier,
    values: Mutex<FxHashMap<String, String>>,
    finalized: Mutex<usize>,
}

impl Server {
    fn new(size: usize, mapping: &'static str) -> Arc<Self> {
        let (name, barrier) = (hex(&random().unwrap()), Barrier::new(size));
        Arc::new(Self {
            name,
            size,
            mapping,
            barrier,
            values: Mutex::default(),
            finalized: Mutex::default(),
        })
    }

    fn answer(&self, request: &str) -> String {
        let words =
            FxHashMap::from_iter(request.split(' ').map(|word| word.split_once('=').unwrap()));
        assert!(words.get("kvsname").is_none_or(|name| *name == self.name));
        let values = || self.values.lock().unwrap();
        match words["cmd"] {
            "initack" => format!(
                "cmd=initack\ncmd=set size={}\ncmd=set rank={}\ncmd=set debug=0",
                self.size, words["pmiid"]
            ),
            "init" => "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_maxes" => "vallen_max=128  keylen_max=64 cmd=maxes kvsname_max=64 ".into(),
            "get_my_kvsname" => format!("cmd=my_kvsname kvsname_max=1 kvsname={}", self.name),
            "put" => {
                assert!(words["key"].len() < 64 && words["value"].len() < 128);
                assert_eq!(values().insert(words["key"].into(), words["value"].into()), None);
                "cmd=put_result rc=0 msg=success".into()
            }
            "barrier_in" => {
                self.barrier.wait();
                "cmd=barrier_out".into()
            }
            "get" => match (words["key"], self.mapping) {
                ("PMI_process_mapping", "") => "cmd=get_result rc=-1 msg=not_found".into(),
                ("PMI_process_mapping", mapping) => format!("cmd=get_result value={mapping}"),
                (key, _) => format!("cmd=get_result\tvalue={} rc=0", values()[key]),
            },
            "finalize" => {
                *self.finalized.lock().unwrap() += 1;
                "cmd=finalize_ack".into()
            }
            other => panic!("{other} is not a request"),
        }
    }

    fn serve(&self, socket: &socket2::Socket) {
        for request in BufReader::new(socket).lines() {
            writeln!(&mut &*socket, "{}", self.answer(&request.unwrap())).unwrap();
        }
    }

    /// Runs a session for each of `ranks`. The odd ranks connect to a port.
    fn run(self: &Arc<Self>, ranks: &[usize], limit: Duration) -> Vec<Result<Session>> {
        let start = |&rank: &usize| {
            let (server, size) = (Arc::clone(self), self.size);
            let open = move |deadline| {
                if rank % 2 == 1 {
                    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
                    let port = listener.local_addr()?.to_string();
                    thread::spawn(move || {
                        let (stream, _) = listener.accept().unwrap();
                        stream.set_nodelay(true).unwrap();
                        server.serve(&stream.into());
                    });
                    return Pmi::at_port(&port, rank, deadline);
                }
                let (ours, theirs) = UnixStream::pair()?;
                thread::spawn(move || server.serve(&theirs.into()));
                Pmi::on_socket(ours.into(), (rank, size), deadline)
            };
            thread::spawn(move || session::run(Deadline::after(Some(limit)), Box::new(open)))
        };
        Vec::from_iter(ranks.iter().map(start))
            .into_iter()
            .map(|rank| rank.join().unwrap())
            .collect()
    }
}

#[test]
fn ranks_learn_one_root_and_a_fresh_token_and_end_their_sessions() {
    let tokens = [(); 2].map(|()| {
        let server = Server::new(3, "");
        let outcomes = server.run(&[0, 1, 2], Duration::from_secs(30));
        let launches = Vec::from_iter(outcomes.into_iter().map(|it| it.unwrap().launch.unwrap()));
        let Launch { root, token, .. } = &launches[0];
        for (rank, launch) in launches.iter().enumerate() {
            assert_eq!(
                (launch.rank, launch.size, &launch.root, &launch.token),
                (rank, 3, root, token)
            );
        }
        assert!(root.starts_with('@'), "{root}");
        assert_eq!(*server.finalized.lock().unwrap(), 3);
        token.clone().unwrap()
    });
    assert_ne!(tokens[0], tokens[1]);
}

#[test]
fn a_rank_that_is_missing_at_the_barrier_is_named_if_it_would_be_on_this_host() {
    for (mapping, words) in
        [("(vector,(0,1,3))", "rank 1 did not join"), ("(vector,(0,3,1))", "not all 3")]
    {
        let server = Server::new(3, mapping);
        for outcome in server.run(&[0, 2], Duration::from_millis(600)) {
            let error = outcome.err().unwrap();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            assert!(error.to_string().starts_with(words), "{error}");
        }
        assert_eq!(*server.finalized.lock().unwrap(), 0);
    }
}

#[test]
fn a_launcher_that_misbehaves_is_an_error() {
    let init = "cmd=response_to_init rc=0\n";
    let endless = "x".repeat(1 << 16);
    for (answers, hangs_up, cause) in [
        ("", false, "the launcher stopped answering"),
        ("cmd=response_to", true, "has closed the connection"),
        ("cmd=response_to_init rc=-1\n", false, "instead of a successful response_to_init"),
        ("\u{0}é==\n", false, "instead of a successful response_to_init"),
        (&format!("{init}cmd=maxes vallen_max=lots\n"), false, "instead of a value for vallen_max"),
        (&endless, false, "has no end"),
    ] {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(answers.as_bytes()).unwrap();
        let _open = (!hangs_up).then_some(theirs);
        let limit = Duration::from_millis(if answers.is_empty() { 50 } else { 30_000 });
        let open = |deadline| Pmi::on_socket(ours.into(), (0, 2), deadline);
        let error =
            session::run(Deadline::after(Some(limit)), Box::new(open)).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
