//! Loads the embedded object for one network namespace.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use aya::maps::{HashMap, Map};
use aya::programs::{CgroupSockAddr, Program, ProgramError};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;
use ctrlmesh_ebpf::{Destination, NO_UID, ROUTES_MAP, Route, port_field};
use ctrlmesh_pod::installation::{EGRESS_PORT, PROXY_PORT, WEBHOOK_PORT};
use ctrlmesh_pod::intercept::Redirects;
use nix::errno::Errno;

use super::syscall::{self, CgroupHook};
use crate::capability::{self, SYS_RESOURCE};
use crate::redirect::targets::RedirectTargets;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ctrlmesh-ebpf/programs.o");

/// One loader serves all pods, since each new one parses megabytes of kernel type information that these programs do
/// not use.
static LOADER: LazyLock<Mutex<EbpfLoader<'static>>> = LazyLock::new(|| {
    let mut loader = EbpfLoader::new();
    loader.btf(None);
    Mutex::new(loader)
});

/// The log's ring lives as long as the pod but is read only here, so it is kept small.
const LOG_BYTES: u32 = 4096;

/// A loaded set of programs. Those that are not attached when this is dropped are unloaded.
pub struct LoadedPrograms {
    object: Ebpf,
    hooks: Vec<CgroupHook>,
    /// For each hook's name, the name of the program that the kernel accepted.
    loaded: BTreeMap<&'static str, String>,
    log: EbpfLogger<KernelLog>,
    attached: Vec<CgroupHook>,
}

impl LoadedPrograms {
    pub fn load(netns: u64, targets: &RedirectTargets<'_>, exempt_uid: u32) -> Result<Self> {
        let Redirects { addresses, webhook, .. } = targets.redirects;
        // A shadow has an entry for nearly every port, so that no other pod's connections pay for a further lookup.
        let ports = (1..=u16::MAX).filter(|port| targets.redirects.cover_port(*port));
        let exact = |address: &SocketAddr| Destination::new(netns, *address);
        // The pod's own apiserver comes last, and so wins.
        let entries: Vec<_> = (addresses.iter().map(|it| (exact(it), EGRESS_PORT)))
            .chain(ports.map(|it| (Destination::of_port(netns, Destination::ANY_ADDRESS, it), EGRESS_PORT)))
            .chain(webhook.map(|it| (Destination::of_port(netns, Destination::LISTENER, it), WEBHOOK_PORT)))
            .chain(targets.apiserver.iter().map(|it| (exact(it), PROXY_PORT)))
            .collect();
        let mesh_proxy_uid = targets.mesh_proxy_uid.unwrap_or(NO_UID);
        let mut object = open(entries.len().try_into()?)?;
        let mut routes = HashMap::try_from(map(&mut object, ROUTES_MAP)?)?;
        for (destination, port) in entries {
            routes.insert(
                MapBytes(destination),
                MapBytes(Route { port: port_field(port), exempt_uid, mesh_proxy_uid }),
                0,
            )?;
        }

        let (hooks, mut loaded) = (CgroupHook::needed(targets.redirects), BTreeMap::new());
        for hook in &hooks {
            loaded.insert(hook.name, load_or_fall_back_to_quiet(&mut object, hook.name)?);
        }
        let log = EbpfLogger::init_with_logger(&mut object, KernelLog)?;
        Ok(Self { object, hooks, loaded, log, attached: Vec::new() })
    }

    /// The kernel's ids, in the order of [`CgroupHook::ALL`]. A program that is not needed has 0, or nothing at the end.
    pub fn ids(&self) -> Result<Vec<u32>> {
        let id = |hook: CgroupHook| {
            if self.loaded.contains_key(hook.name) { Ok(self.program(hook)?.info()?.id()) } else { Ok(0) }
        };
        let mut ids = CgroupHook::ALL.into_iter().map(id).collect::<Result<Vec<_>>>()?;
        while ids.pop_if(|id| *id == 0).is_some() {}
        Ok(ids)
    }

    pub fn attach(&mut self, cgroup: &File) -> Result<()> {
        for hook in self.hooks.clone() {
            syscall::attach(cgroup, hook, self.handle(hook)?)
                .map_err(|errno| anyhow!("cannot attach to {}: {}", hook.name, why_not_attached(errno)))?;
            self.attached.push(hook);
        }
        Ok(())
    }

    /// Detaches whatever [`Self::attach`] got as far as attaching.
    pub fn detach(&mut self, cgroup: &File) -> Result<()> {
        while let Some(hook) = self.attached.pop() {
            syscall::detach(cgroup, hook, self.handle(hook)?)
                .with_context(|| format!("cannot detach from {}", hook.name))?;
        }
        Ok(())
    }

    /// Passes on what the programs have logged so far.
    pub fn relay_log(&mut self) {
        self.log.flush();
    }

    fn program(&self, hook: CgroupHook) -> Result<&Program> {
        self.loaded
            .get(hook.name)
            .and_then(|name| self.object.program(name))
            .with_context(|| missing(hook.name))
    }

    fn handle(&self, hook: CgroupHook) -> Result<BorrowedFd<'_>> {
        Ok(self.program(hook)?.fd()?.as_fd())
    }
}

/// Makes the object's maps, with room for this many `routes`.
pub fn open(routes: u32) -> Result<Ebpf> {
    let mut loader = LOADER.lock().unwrap_or_else(PoisonError::into_inner);
    let object =
        loader.map_max_entries(ROUTES_MAP, routes).map_max_entries("AYA_LOGS", LOG_BYTES).load(OBJECT);
    object.with_context(|| format!("the kernel refused the eBPF maps{}", memlock_advice()))
}

pub fn map<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut Map> {
    object.map_mut(name).with_context(|| missing(name))
}

/// Hands one of the object's programs to the kernel.
pub fn verify<'a>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut Program> {
    let program = object.program_mut(name).with_context(|| missing(name))?;
    let loaded = match &mut *program {
        Program::SockOps(program) => program.load(),
        program => <&mut CgroupSockAddr>::try_from(program)?.load(),
    };
    loaded.map_err(summarise).with_context(|| format!("the kernel refused the {name} program"))?;
    Ok(program)
}

/// Loads the program `name`, or else its twin that logs nothing, and says which. Without `CAP_PERFMON`, older
/// verifiers refuse the code of aya-log.
fn load_or_fall_back_to_quiet(object: &mut Ebpf, name: &str) -> Result<String> {
    let quiet = format!("{name}_quiet");
    match verify(object, name).map(drop) {
        Ok(()) => Ok(name.to_owned()),
        Err(_) if object.program(&quiet).is_some() => verify(object, &quiet).map(drop).map(|()| quiet),
        Err(refusal) => Err(refusal),
    }
}

pub fn why_not_attached(errno: Errno) -> &'static str {
    match errno {
        Errno::EPERM => "this cgroup or one above it has an exclusive program there",
        Errno::E2BIG => "this cgroup has as many programs as the kernel allows",
        other => other.desc(),
    }
}

/// Returns advice on the memlock limit, if that may be the cause of a failure. aya lifts the limit by itself where it
/// may.
fn memlock_advice() -> &'static str {
    let is_old = KernelVersion::current().is_ok_and(|version| version < KernelVersion::new(5, 11, 0));
    if is_old && capability::require(&[SYS_RESOURCE]).is_err() {
        " (Linux 5.10 counts eBPF against the memlock limit: raise that in the container runtime, or add SYS_RESOURCE)"
    } else {
        ""
    }
}

fn missing(name: &str) -> String {
    format!("the eBPF object has no {name}")
}

/// Cuts the verifier's trace of every instruction down to its verdict.
fn summarise(error: ProgramError) -> anyhow::Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else { return error.into() };
    let trace = verifier_log.to_string();
    let is_statistics =
        |line: &&str| ["processed ", "verification time", "stack depth"].iter().any(|s| line.starts_with(s));
    let advice = if io_error.raw_os_error() == Some(Errno::EPERM as i32) { memlock_advice() } else { "" };
    anyhow!("{io_error} {}{advice}", trace.lines().rfind(|line| !is_statistics(line)).unwrap_or_default())
}

/// Lets aya copy the shared map types, which cannot depend on aya themselves.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct MapBytes<T>(T);

#[expect(unsafe_code, reason = "the kernel takes map entries as bytes")]
// SAFETY: it is `repr(C)`, holds only integers, and has no implicit padding.
unsafe impl aya::Pod for MapBytes<Destination> {}
#[expect(unsafe_code, reason = "the kernel takes map entries as bytes")]
// SAFETY: it is `repr(C)`, holds only integers, and has no implicit padding.
unsafe impl aya::Pod for MapBytes<Route> {}

/// Hands aya-log's records to `tracing`, with no process-wide `log` logger.
struct KernelLog;

impl log::Log for KernelLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        tracing::info!("kernel: {}", record.args());
    }

    fn flush(&self) {}
}
