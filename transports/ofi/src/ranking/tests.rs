//! The choice on described machines.

use super::*;

const GIGABIT: u64 = 1_000_000_000;

#[derive(Default)]
struct Machine {
    adapters: Vec<Adapter>,
    offers: Vec<Described>,
    interfaces: Vec<Interface>,
    fi_provider: &'static str,
    is_one_network: bool,
}

impl Machine {
    /// A machine whose route to the root is `eth0`. psm3 offers itself there too.
    fn on_ethernet() -> Self {
        Self::default().address("eth0", "192.0.2.1").offer("psm3", "eth0", "eth0", None)
    }

    /// Addresses that differ only in their last part are in one subnet.
    fn address(mut self, name: &str, ip: &str) -> Self {
        let scope_id = ip.starts_with("fe80").into();
        let prefix = if ip.contains(':') { 112 } else { 24 };
        self.interfaces.push(Interface {
            name: name.into(),
            ip: ip.parse().unwrap(),
            prefix,
            scope_id,
        });
        self.offer("tcp;ofi_rxm", name, "", Some(ip)).offer("tcp", name, "", Some(ip))
    }

    fn offer(mut self, provider: &str, device: &str, adapter: &str, ip: Option<&str>) -> Self {
        let [provider, device, adapter, fabric] =
            [provider, device, adapter, provider].map(String::from);
        let ip = ip.map(|ip| ip.parse().unwrap());
        self.offers.push(Described { provider, device, adapter, ip, fabric, bits_per_second: 0 });
        self
    }

    fn adapter(mut self, name: &str, driver: &str, gigabits: u64, node: usize) -> Self {
        let (name, driver, bits_per_second) = (name.into(), driver.into(), gigabits * GIGABIT);
        let numa_node = Some(node);
        self.adapters.push(Adapter { name, driver, is_active: true, bits_per_second, numa_node });
        self
    }

    /// An adapter with all that libfabric offers on it.
    fn verbs(self, name: &str, gigabits: u64, node: usize, ip: Option<&str>) -> Self {
        let driver = if name.starts_with("irdma") { "ice" } else { "mlx5_core" };
        let machine = (self.adapter(name, driver, gigabits, node))
            .offer("psm3", name, name, None)
            .offer("verbs;ofi_rxm", name, name, None)
            .offer("verbs;ofi_rxd", &format!("{name}-dgram"), name, None);
        let Some(address) = ip else { return machine };
        (machine.address(&format!("if-{name}"), address))
            .offer("verbs;ofi_rxm", name, name, ip)
            .offer("verbs;ofi_rxm", &format!("{name}-xrc"), name, ip)
    }

    /// The provider and the devices of ranks that are bound to these NUMA nodes. Nodes 0 and 1 share
    /// a socket, as do 2 and 3. A rank on node 9 is not bound.
    fn choices(&self, homes: &[usize]) -> String {
        let nearest = Vec::from_iter(homes.iter().map(|&home| {
            let distance = |node: usize| (node, [10, 12, 32, 32][node ^ home]);
            let distances = (0..4).filter(|_| home < 4).map(distance).collect();
            let host = Host { adapters: self.adapters.clone(), distances };
            let providers = providers(None, self.fi_provider, &host);
            let ranked = rank(&self.offers, &providers, &self.interfaces, &host);
            Vec::from_iter(nearest(&ranked, self.is_one_network, &host).iter().map(|one| one.index))
        }));
        let chosen = |rank: usize| nearest[rank][turn(&nearest, rank) % nearest[rank].len()];
        let devices = Vec::from_iter((0..homes.len()).map(|at| &*self.offers[chosen(at)].device));
        format!("{}: {}", self.offers[chosen(0)].provider, devices.join(" "))
    }
}

/// Two adapters on each of the NUMA nodes 0 and 2.
fn four_rails(ips: [&str; 4]) -> Machine {
    let add = |machine: Machine, (rail, ip)| {
        machine.verbs(&format!("mlx5_{rail}"), 400, rail / 2 * 2, Some(ip))
    };
    ips.into_iter().enumerate().fold(Machine::on_ethernet(), add)
}

#[test]
fn a_fast_adapter_is_preferred_to_one_that_is_first_or_nearer() {
    let machine = (Machine::on_ethernet().verbs("mlx5_0", 25, 0, Some("10.0.0.1"))).verbs(
        "mlx5_1",
        200,
        2,
        Some("10.0.0.2"),
    );
    assert_eq!(machine.choices(&[0, 2, 9]), "verbs;ofi_rxm: mlx5_1 mlx5_1 mlx5_1");
}

#[test]
fn ranks_take_the_nearest_adapters_in_turn_however_they_were_dealt() {
    let machine = four_rails(["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"]);
    for (homes, expected) in [
        ([0, 0, 2, 2], "mlx5_0 mlx5_1 mlx5_2 mlx5_3"),
        ([0, 2, 0, 2], "mlx5_0 mlx5_2 mlx5_1 mlx5_3"),
        ([3, 1, 0, 2], "mlx5_2 mlx5_0 mlx5_1 mlx5_3"),
        ([0, 0, 0, 0], "mlx5_0 mlx5_1 mlx5_0 mlx5_1"),
        ([9, 9, 9, 9], "mlx5_0 mlx5_1 mlx5_2 mlx5_3"),
    ] {
        assert_eq!(machine.choices(&homes), format!("verbs;ofi_rxm: {expected}"), "{homes:?}");
    }
}

#[test]
fn rails_in_different_subnets_are_mixed_only_if_the_user_names_them() {
    let mut machine = four_rails(["10.0.0.1", "10.0.1.1", "10.0.2.1", "10.0.3.1"]);
    assert_eq!(machine.choices(&[0, 0, 2]), "verbs;ofi_rxm: mlx5_0 mlx5_0 mlx5_0");
    machine.is_one_network = true;
    assert_eq!(machine.choices(&[0, 0, 2]), "verbs;ofi_rxm: mlx5_0 mlx5_1 mlx5_2");
}

#[test]
fn verbs_without_a_routable_address_is_passed_over() {
    for ip in [None, Some("fe80::1")] {
        assert_eq!(Machine::on_ethernet().verbs("mlx5_0", 200, 0, ip).choices(&[0]), "tcp: eth0");
    }
    let agreed = Machine::default().verbs("mlx5_0", 200, 0, Some("fe80::1"));
    assert_eq!(agreed.choices(&[0]), "verbs;ofi_rxm: mlx5_0");
}

#[test]
fn efa_is_used_where_there_is_one() {
    let efa = |machine: Machine, (name, node)| {
        machine.adapter(name, "efa", 100, node).offer("efa", &format!("{name}-rdm"), name, None)
    };
    let machine = [("efa0", 0), ("efa1", 2)].into_iter().fold(Machine::on_ethernet(), efa);
    assert_eq!(machine.choices(&[2, 0]), "efa: efa1-rdm efa0-rdm");
}

/// cxi offers each adapter once for each of its modes, and only the provider knows the speed.
#[test]
fn cxi_is_used_where_there_is_one() {
    let mut machine = Machine::on_ethernet().verbs("mlx5_0", 25, 0, Some("10.0.0.1"));
    for (name, node, gigabits) in [("cxi0", 3, 200), ("cxi1", 1, 200), ("cxi2", 0, 100)] {
        machine = machine.adapter(name, "cxi_ss1", 0, node);
        for _ in 0..2 {
            machine = machine.offer("cxi", name, name, None);
            machine.offers.last_mut().unwrap().bits_per_second = gigabits * GIGABIT;
        }
    }
    assert_eq!(machine.choices(&[0, 2, 9, 9]), "cxi: cxi1 cxi0 cxi0 cxi1");
}

#[test]
fn psm3_is_used_only_where_the_fastest_adapters_are_intels() {
    assert_eq!(Machine::on_ethernet().choices(&[0]), "tcp: eth0");
    let intel = || Machine::on_ethernet().verbs("irdma0", 100, 0, Some("10.0.0.1"));
    assert_eq!(intel().choices(&[0]), "psm3: irdma0");
    let beside = |gigabits| intel().verbs("mlx5_0", gigabits, 0, Some("10.1.0.1")).choices(&[0]);
    assert_eq!([beside(25), beside(200)], ["psm3: irdma0", "verbs;ofi_rxm: mlx5_0"]);
    let mut without_psm3 = intel();
    without_psm3.offers.retain(|offer| offer.provider != "psm3");
    assert_eq!(without_psm3.choices(&[0]), "verbs;ofi_rxm: irdma0");
}

#[test]
fn the_order_of_fi_provider_is_honoured() {
    for (fi_provider, expected) in [
        ("tcp,verbs", "tcp: eth0"),
        ("efa,PSM3,verbs", "psm3: mlx5_0"),
        ("ofi_rxm,verbs,tcp", "verbs;ofi_rxm: mlx5_0"),
        ("tcp;ofi_rxm,tcp", "tcp;ofi_rxm: eth0"),
        ("^psm3,tcp", "verbs;ofi_rxm: mlx5_0"),
    ] {
        let machine = Machine::on_ethernet().verbs("mlx5_0", 200, 0, Some("10.0.0.1"));
        assert_eq!(Machine { fi_provider, ..machine }.choices(&[0]), expected, "{fi_provider}");
    }
    assert_eq!(providers(Some(" Verbs"), "tcp,verbs", &Host::default()), ["verbs"]);
}
