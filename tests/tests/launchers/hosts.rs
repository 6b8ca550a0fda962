//! Where rank 0 listens. A second network namespace stands for another host.

use crate::Outcome::Succeeds;
use crate::sandbox::HYDRA;
use crate::{check, join};
use allfold::Communicator;
use allfold::op::Sum;

/// This host gets 10.0.0.1, and the one that `$FAR` runs a program on 10.0.0.2. This one's first
/// address is 10.7.0.1, where what the other sends is lost.
const TWO_HOSTS: &str = "
    touch far; unshare --net=far true; export FAR='nsenter --net=far'
    ip link add decoy type veth peer name decoy-end; ip address add 10.7.0.1/24 dev decoy
    ip link set decoy up
    ip link add near type veth peer name far; $FAR sleep 1000 &
    until [ $(readlink /proc/$!/ns/net) != $(readlink /proc/$$/ns/net) ]; do sleep 0.01; done
    ip link set far netns $!; ip address add 10.0.0.1/24 dev near; ip link set near up
    $FAR sh -ec 'ip link set lo up; ip address add 10.0.0.2/24 dev far; ip link set far up
        ip route add 10.7.0.0/24 via 10.0.0.9; ip neighbour add 10.0.0.9 lladdr 2:0:0:0:0:9 dev far'";

/// Rank 0 here and rank 1 far away, each with its own idea of what `node0` means.
fn by_name(here: &str, far: &str, variables: &str) -> String {
    let rank = |addresses: &str, rank: usize| {
        format!(
            "unshare --mount sh -ec 'printf \"%s node0\\n\" {addresses} >hosts{rank}
                mount --bind hosts{rank} /etc/hosts; RANK={rank} WORLD_SIZE=2 {variables} $PROGRAM'"
        )
    };
    format!("{TWO_HOSTS}\n$FAR {} & {}; wait $!", rank(far, 1), rank(here, 0))
}

#[test]
fn ranks_on_another_host_find_an_address_of_rank_0_that_works() {
    let script = format!("{TWO_HOSTS}\n{HYDRA} -n 2 $PROGRAM : -n 2 $FAR $PROGRAM");
    check([script], Succeeds(4), || drop([join(4), join(4)]));
}

#[test]
fn a_roots_name_may_mean_other_addresses_on_other_hosts() {
    let root = "ALLFOLD_ROOT=node0:7000 ALLFOLD_TOKEN=t";
    let scripts = [
        by_name("127.0.1.1", "10.0.0.1", root),
        by_name("10.9.9.9 10.7.0.1 10.0.0.1", "10.7.0.1 10.0.0.1", root),
        by_name("127.0.1.1", "10.0.0.1", "MASTER_ADDR=node0 MASTER_PORT=29500 ALLFOLD_TOKEN=t"),
    ];
    check(scripts, Succeeds(2), || drop(join(2)));
}

/// The ranks on rank 0's host reach it through loopback, where the other host's ranks cannot reach them.
#[test]
fn a_job_that_relays_its_start_up_spans_two_hosts() {
    const SIZE: usize = 70;
    let host = |address: &str, ranks: String| {
        format!(
            "unshare --mount sh -ec 'echo {address} node0 >hosts-{address}
                mount --bind hosts-{address} /etc/hosts
                for rank in $(seq {ranks}); do RANK=$rank $PROGRAM & done; wait'"
        )
    };
    let script = format!(
        "{TWO_HOSTS}
        export WORLD_SIZE={SIZE} ALLFOLD_ROOT=node0:7000 ALLFOLD_TOKEN=t
        $FAR {} & {}; wait $!",
        host("10.0.0.1", format!("{} {}", SIZE / 2, SIZE - 1)),
        host("127.0.1.1", format!("0 {}", SIZE / 2 - 1)),
    );
    check([script], Succeeds(SIZE), || {
        let comm = Communicator::from_env().unwrap();
        assert_eq!(comm.allreduce_scalar(comm.rank(), Sum), Ok(SIZE * (SIZE - 1) / 2));
    });
}

#[test]
fn a_job_on_one_host_listens_on_no_interface() {
    let script = |variables| {
        format!(
            "{TWO_HOSTS}
            echo 127.0.1.1 node0 localhost >hosts; mount --bind hosts /etc/hosts
            export WORLD_SIZE=2 ALLFOLD_TOKEN=t {variables}
            RANK=0 $PROGRAM &
            until ss -Htln | grep -q :7000; do sleep 0.01; done; sleep 1.5
            if ss -Htln | grep -v ' 127\\.'; then exit 1; fi
            RANK=1 $PROGRAM; wait $!"
        )
    };
    let variables =
        ["ALLFOLD_ROOT=localhost:7000", "ALLFOLD_ROOT=node0:7000 LOCAL_WORLD_SIZE=2 MASTER_PORT=1"];
    check(variables.map(script), Succeeds(2), || drop(join(2)));
}

/// This host and those of `$ON2` and `$ON3` are on one link, on which they have only fe80::1, fe80::2
/// and fe80::3. The link's index differs between them. All have a `docker0` with the same addresses.
const LINK_LOCAL_HOSTS: &str = "
    set_up='ip link set lo up; ip link add docker0 index 2 type veth peer name container index 3
        for link in docker0 container eth0; do ip link set $link addrgenmode none; ip link set $link up; done
        ip address add 172.17.0.1/16 dev docker0; ip address add fe80::1/64 dev docker0 nodad
        ip address add fe80::$0/64 dev eth0 nodad'
    ip link add eth0 index 11 type bridge; sh -ec \"$set_up\" 1
    for n in 2 3; do
        touch host$n; unshare --net=host$n true; export ON$n=\"nsenter --net=host$n\"
        ip link add port$n index 2$n up master eth0 type veth peer name eth0 index 1$n netns ./host$n
        nsenter --net=host$n sh -ec \"$set_up\" $n
    done";

#[test]
fn a_launcher_carries_link_local_addresses() {
    let ranks = "-n 2 $PROGRAM : -n 1 $ON2 $PROGRAM : -n 1 $ON3 $PROGRAM";
    check([format!("{LINK_LOCAL_HOSTS}\n{HYDRA} {ranks}")], Succeeds(4), || drop(join(4)));
}

/// Ranks 1 to 8 are the parents of all ranks on the third host, so their host must accept 61 calls.
#[test]
fn a_start_up_is_relayed_between_link_local_addresses() {
    let script = format!(
        "{LINK_LOCAL_HOSTS}
        export WORLD_SIZE=70 ALLFOLD_ROOT=[fe80::1%eth0]:7000 ALLFOLD_TOKEN=t
        RANK=0 $PROGRAM &
        for rank in $(seq 1 8); do RANK=$rank $ON2 $PROGRAM & done
        for rank in $(seq 9 69); do RANK=$rank $ON3 $PROGRAM & done
        wait
        [ $($ON2 nstat -asz TcpPassiveOpens | awk '/Tcp/ {{ print $2 }}') -ge 61 ]"
    );
    check([script], Succeeds(70), || Communicator::from_env().unwrap().barrier().unwrap());
}
