//! The envtest release archive of kubernetes-sigs/controller-tools, which holds etcd, kube-apiserver and kubectl.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use super::{ToolVersion, system};
use crate::command::CommandExt;
use crate::progress;

pub const RELEASE: ToolVersion = ToolVersion(1, 34, 1);
const RELEASES: &str = "https://github.com/kubernetes-sigs/controller-tools/releases/download";

/// From `envtest-releases.yaml` in that repository.
const SHA512_AMD64: &str = "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0\
                            f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd";
const SHA512_ARM64: &str = "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63\
                            d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903";

/// Puts the programs of the pinned archive in `bin`. `CTRLMESH_ENVTEST_MIRROR` replaces [`RELEASES`].
pub fn install(bin: &Path) -> Result<()> {
    let (architecture, sha512) = match env::consts::ARCH {
        "x86_64" => ("amd64", SHA512_AMD64),
        "aarch64" => ("arm64", SHA512_ARM64),
        other => bail!("no envtest archive is pinned for {other}"),
    };
    let releases = env::var("CTRLMESH_ENVTEST_MIRROR").unwrap_or_else(|_| RELEASES.to_owned());
    let releases = releases.trim_end_matches('/');
    unpack(
        &format!("{releases}/envtest-v{RELEASE}/envtest-v{RELEASE}-linux-{architecture}.tar.gz"),
        sha512,
        bin,
    )
}

/// Downloads and checks the archive, and unpacks it so that `bin` appears whole or not at all.
fn unpack(url: &str, sha512: &str, bin: &Path) -> Result<()> {
    let mut curl = Command::new(system::require("curl", "curl")?);
    progress::step("Downloading", url);
    let work = tempfile::tempdir_in(bin.parent().context("the cache has no parent")?)?;
    let archive = work.path().join("envtest.tar.gz");
    curl.args([
        "--fail",
        "--location",
        "--silent",
        "--show-error",
        "--retry",
        "2",
        "--connect-timeout",
        "20",
    ]);
    curl.arg("--output").arg(&archive).arg(url).read()?;

    let sum = Command::new("sha512sum").arg(&archive).read()?;
    ensure!(sum.split_whitespace().next() == Some(sha512), "{url} does not have the pinned SHA-512");
    Command::new("tar").arg("-xzf").arg(&archive).arg("-C").arg(work.path()).read()?;
    if bin.exists() {
        fs::remove_dir_all(bin)?;
    }
    fs::rename(work.path().join("controller-tools/envtest"), bin).context("the archive has an unknown layout")
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;

    /// An archive laid out like the real one, and its SHA-512.
    fn archive() -> (Vec<u8>, String) {
        let dir = tempfile::tempdir().unwrap();
        let script =
            "mkdir -p controller-tools/envtest && echo 'echo I am etcd' > controller-tools/envtest/etcd &&
            chmod +x controller-tools/envtest/etcd && tar -czf archive controller-tools && sha512sum archive";
        let sum = Command::new("sh").current_dir(&dir).args(["-c", script]).read().unwrap();
        (fs::read(dir.path().join("archive")).unwrap(), sum[..128].to_owned())
    }

    /// Answers one request on loopback, and returns the URL.
    fn serve(status: &'static str, body: Vec<u8>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/envtest.tar.gz", listener.local_addr().unwrap());
        thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(socket, "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
            socket.write_all(&body).unwrap();
        });
        url
    }

    #[test]
    fn unpacks_the_pinned_archive() {
        let (cache, (archive, sha512)) = (tempfile::tempdir().unwrap(), archive());
        unpack(&serve("200 OK", archive), &sha512, &cache.path().join("bin")).unwrap();
        let etcd = Command::new("sh").current_dir(&cache).args(["-c", "bin/etcd"]).read().unwrap();
        assert_eq!(etcd, "I am etcd");
        assert_eq!(fs::read_dir(&cache).unwrap().count(), 1);
    }

    #[test]
    fn keeps_nothing_of_a_bad_download() {
        let (archive, _) = archive();
        for (status, reason) in
            [("200 OK", "does not have the pinned SHA-512"), ("404 Not Found", "error: 404")]
        {
            let cache = tempfile::tempdir().unwrap();
            let error =
                unpack(&serve(status, archive.clone()), SHA512_AMD64, &cache.path().join("bin")).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
            assert_eq!(fs::read_dir(&cache).unwrap().count(), 0);
        }
    }
}
