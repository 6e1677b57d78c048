//! Hosts on this machine: network, UTS and mount namespaces, each with a virtual link to a switch in another.
//!
//! Each lives only as long as a sleeping process of the sandbox, so nothing is left behind.

use crate::{
    sandbox::{Sandbox, wait_for},
    this_process::allowed_cores,
};
use std::{
    ffi::OsStr,
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

const LINK: &str = "link0";
/// A launcher reaches its daemons over a second link, since without one it would wait for them for ever.
const LAUNCHER_LINK: &str = "link1";
/// Longer than any test or benchmark.
const LIFETIME_SECONDS: &str = "1800";

pub struct Hosts<'a> {
    sandbox: &'a Sandbox,
    /// The switch's is the last.
    holders: Vec<Child>,
    /// By host, as `taskset` lists them.
    cores: Vec<String>,
}

/// Whether each host may use all of this machine's cores, or has its own as far as there are enough.
#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    Shared,
    Divided,
}

fn deal(cores: Cores, hosts: usize) -> Vec<String> {
    let all = Vec::from_iter(allowed_cores().map(|core| core.to_string()));
    let each = if cores == Cores::Shared { all.len() } else { (all.len() / hosts).max(1) };
    all.chunks(each).cycle().take(hosts).map(|share| share.join(",")).collect()
}

pub fn address(host: usize) -> String {
    format!("10.77.0.{}", host + 1)
}

impl<'a> Hosts<'a> {
    /// `None`, with a note, without the privilege to make namespaces.
    pub fn new(sandbox: &'a Sandbox, count: usize, cores: Cores) -> Option<Self> {
        let unshare = || {
            let mut command = sandbox.command("unshare");
            command
                .args(["--net", "--uts", "--mount"])
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command
        };
        let make_link =
            format!("ip link add {LINK} type veth && ip link add switch type bridge && mount -t sysfs none /sys");
        if !unshare().args(["sh", "-c", &make_link]).status().is_ok_and(|status| status.success()) {
            // Written directly, because the test harness hides what a passing test prints.
            let _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                b"skipped: making hosts needs the privilege to create namespaces\n",
            );
            return None;
        }
        let holders = (0..=count).map(|_| unshare().args(["sleep", LIFETIME_SECONDS]).spawn().unwrap()).collect();
        let hosts = Self { sandbox, holders, cores: deal(cores, count) };
        let is_ready =
            |it: &Child| fs::read_to_string(format!("/proc/{}/comm", it.id())).is_ok_and(|it| it == "sleep\n");
        wait_for(Duration::from_secs(10), || hosts.holders.iter().all(is_ready).then_some(()))
            .expect("the namespaces are made");

        hosts.shell(count, &[LINK, LAUNCHER_LINK].map(|it| format!("ip link add {it} up type bridge")).join(" && "));
        // Stands in for ssh.
        let mut agent = String::from("#!/bin/sh\nwhile [ \"${1#-}\" != \"$1\" ]; do shift; done\ncase $1 in\n");
        for (host, pid) in hosts.holders[..count].iter().map(Child::id).enumerate() {
            for (network, link) in [LINK, LAUNCHER_LINK].into_iter().enumerate() {
                hosts.shell(
                    count,
                    &format!("ip link add {link}-{host} up master {link} type veth peer {link} netns {pid}"),
                );
                hosts.shell(
                    host,
                    &format!("ip address add 10.77.{network}.{}/24 dev {link} && ip link set {link} up", host + 1),
                );
            }
            // UCX looks for links in /sys, which shows those of the namespace that mounted it.
            hosts.shell(host, &format!("hostname host{host} && ip link set lo up && mount -t sysfs none /sys"));
            agent += &format!("{}) target={pid} cores={};;\n", address(host), hosts.cores[host]);
        }
        agent += "esac\nshift\nexec nsenter --target $target --net --uts --mount taskset -c $cores sh -c \"$*\"\n";
        sandbox.write("../agent", agent);
        fs::set_permissions(sandbox.path("../agent"), fs::Permissions::from_mode(0o755)).unwrap();
        Some(hosts)
    }

    pub fn count(&self) -> usize {
        self.holders.len() - 1
    }

    fn enter(&self, host: usize) -> Command {
        let mut command = self.sandbox.command("nsenter");
        command.args(["--target", &self.holders[host].id().to_string(), "--net", "--uts", "--mount", "--wd"]);
        command.args(self.cores.get(host).into_iter().flat_map(|cores| ["taskset", "-c", cores]));
        command
    }

    #[track_caller]
    pub fn shell(&self, host: usize, script: &str) -> String {
        let output = self.enter(host).args(["sh", "-c", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn slots(processes: &[usize]) -> String {
        Vec::from_iter(processes.iter().enumerate().map(|(host, count)| format!("{}:{count}", address(host)))).join(",")
    }

    /// `program` under Open MPI's `mpirun`, with this many processes on each host.
    pub fn launch(&self, processes: &[usize], program: impl AsRef<OsStr>) -> Command {
        let mut command = self.enter(0);
        command.envs([
            ("OMPI_MCA_btl", "self,vader,tcp"),
            ("OMPI_MCA_btl_tcp_if_include", LINK),
            ("OMPI_MCA_oob_tcp_if_include", LAUNCHER_LINK),
        ]);
        command.env("OMPI_MCA_plm_rsh_agent", self.sandbox.path("../agent"));
        command.args(["mpirun", "--bind-to", "none", "--timeout", &self.sandbox.limit.as_secs().to_string()]);
        command.args(["--host", &Self::slots(processes)]).arg(program);
        command
    }

    /// The same, under MPICH's `mpiexec`.
    pub fn launch_with(&self, mpiexec: &Path, processes: &[usize], program: impl AsRef<OsStr>) -> Command {
        let mut command = self.enter(0);
        // UCX would see that the hosts have one kernel, and share memory between them.
        command.envs([("UCX_TLS", "self,tcp"), ("UCX_NET_DEVICES", LINK)]);
        command.env("MPIEXEC_TIMEOUT", self.sandbox.limit.as_secs().to_string());
        command.arg(mpiexec).args(["-iface", LAUNCHER_LINK, "-launcher", "ssh", "-launcher-exec"]);
        command.arg(self.sandbox.path("../agent")).args(["-hosts", &Self::slots(processes)]).arg(program);
        command
    }

    /// Limits what each host sends, and what it receives, to this many bits a second.
    pub fn shape(&self, rate: u64) {
        let limit = |link: &str| format!("tc qdisc replace dev {link} root tbf rate {rate} burst 70kb limit 16mb");
        for host in 0..self.count() {
            self.shell(host, &limit(LINK));
            self.shell(self.count(), &limit(&format!("{LINK}-{host}")));
        }
    }

    /// What the second host has received over its link so far.
    pub fn bytes_received(&self) -> u64 {
        let table = self.shell(1, "cat /proc/net/dev");
        table.split_once(&format!("{LINK}:")).and_then(|(_, row)| row.split_whitespace().next()?.parse().ok()).unwrap()
    }

    /// Drops every packet to and from the second host from now on, without telling either end.
    pub fn cut_link(&self) {
        self.shell(self.count(), &format!("ip link set {LINK}-1 nomaster"));
    }
}

impl Drop for Hosts<'_> {
    fn drop(&mut self) {
        for holder in &mut self.holders {
            let _ = holder.kill().and_then(|()| holder.wait());
        }
    }
}
