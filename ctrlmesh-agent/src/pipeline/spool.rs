//! Holds a filtered list whose length must be sent before its items: in memory while it is small, then on disk.

use std::io::{self, Cursor};
use std::path::Path;

use ctrlmesh_api::filter::Filter;
use ctrlmesh_api::refusal::Refusal;
use futures_util::TryStreamExt;
use http::{Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use tracing::warn;

use super::Outcome;
use super::filter::Filtered;
use crate::body::{self, Body};
use crate::budget::{Budget, Room};
use crate::pod::Pod;

const MEMORY_BYTES: usize = 2 << 20;
const READ_BYTES: usize = 256 << 10;

/// Answers only when the whole list has passed the filter, so any failure can still be a `Status`.
pub async fn hold(pod: &Pod, reply: Response<Body>, filter: Filter) -> Outcome {
    let dir = pod.state.path();
    let unheld = |error: io::Error| {
        warn!(%error, dir = %dir.display(), "cannot hold a filtered list: the state directory needs room for the largest");
        Refusal::Unfilterable(format!("the list cannot be held in {}: {error}", dir.display()))
    };
    let (mut head, source) = reply.into_parts();
    let mut items = Filtered::new(source, filter);
    let mut spool = Spool { room: pod.budget.as_ref().map(Budget::room), ..Spool::default() };
    while let Some(frame) = items.frame().await {
        if let Some(data) = frame?.data_ref() {
            spool.make_room(data.len(), dir)?;
            spool.append(data, dir).await.map_err(unheld)?;
        }
    }
    let prefix = items.into_prefix();
    head.headers.insert(header::CONTENT_LENGTH, (prefix.len() as u64 + spool.length).into());
    Ok(Response::from_parts(head, spool.replay(prefix).await.map_err(unheld)?))
}

#[derive(Default)]
struct Spool {
    /// The earlier bytes. The file has no name, so it is gone when it is closed, after a crash too.
    file: Option<File>,
    /// The later ones.
    memory: Vec<u8>,
    length: u64,
    room: Option<Room>,
}

impl Spool {
    fn make_room(&mut self, more: usize, dir: &Path) -> Result<(), Refusal> {
        let length = self.length + more as u64;
        match &mut self.room {
            Some(room) if length > MEMORY_BYTES as u64 => room.grow_to(length, dir),
            _ => Ok(()),
        }
    }

    async fn append(&mut self, data: &[u8], dir: &Path) -> io::Result<()> {
        self.length += data.len() as u64;
        if self.memory.len() + data.len() > MEMORY_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => {
                    let file = none.insert(File::from_std(tempfile::tempfile_in(dir)?));
                    file.set_max_buf_size(READ_BYTES);
                    file
                }
            };
            file.write_all(&self.memory).await?;
            self.memory.clear();
        }
        self.memory.extend_from_slice(data);
        Ok(())
    }

    async fn replay(self, mut prefix: Vec<u8>) -> io::Result<Body> {
        let Some(mut file) = self.file else {
            prefix.extend(self.memory);
            return Ok(body::full(prefix));
        };
        file.write_all(&self.memory).await?;
        file.flush().await?;
        file.rewind().await?;
        let chunks = ReaderStream::with_capacity(Cursor::new(prefix).chain(file), READ_BYTES);
        let frames = chunks.map_ok(move |chunk| {
            let _lasts_as_long_as_the_file = &self.room;
            Frame::data(chunk)
        });
        Ok(body::relayed(StreamBody::new(frames)))
    }
}
