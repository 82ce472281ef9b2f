//! Holds a filtered list whose length must be sent before its items: in memory while it is small, then on disk.

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ctrlmesh_policy::refusal::Refusal;
use ctrlmesh_wire::filter::ReplyFilter;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::task::spawn_blocking;
use tracing::warn;

use super::RelayContext;
use super::filtered_body::FilteredBody;
use crate::body::{self, ResponseBody};
use crate::budget::{PodBudget, SpoolReservation};
use crate::call::CallResult;

const MEMORY_BYTES: usize = 2 << 20;
const READ_BYTES: usize = 512 << 10;
/// Smaller pieces are joined before they are written.
const WRITE_BYTES: usize = 32 << 10;

/// Answers only when the whole list has passed the filter, so any failure can still be a `Status`.
pub async fn hold(
    relay: &RelayContext<'_>,
    reply: Response<ResponseBody>,
    filter: ReplyFilter,
) -> CallResult {
    let dir = relay.spool_dir;
    let unheld = |error: io::Error| {
        warn!(%error, dir = %dir.display(), "cannot hold a filtered list: the state directory needs room for the largest");
        Refusal::Unfilterable(format!("the list cannot be held in {}: {error}", dir.display()))
    };
    let (mut head, source) = reply.into_parts();
    let mut items = FilteredBody::new(source, filter);
    let mut spool =
        SpoolFile { room: relay.budget.map(PodBudget::spool_reservation), ..SpoolFile::default() };
    while let Some(frame) = items.frame().await {
        if let Ok(data) = frame?.into_data() {
            spool.make_room(data.len(), dir)?;
            spool.append(data, dir).await.map_err(unheld)?;
        }
    }
    let prefix = items.into_prefix();
    head.headers.insert(header::CONTENT_LENGTH, (prefix.len() as u64 + spool.length).into());
    Ok(Response::from_parts(head, spool.replay(prefix).map_err(unheld)?))
}

#[derive(Default)]
struct SpoolFile {
    /// The list's earlier bytes. The file has no name, so it is gone when it is closed, after a crash too.
    file: Option<Arc<File>>,
    /// The list's later bytes, in the pieces that they came in.
    memory: Vec<Bytes>,
    in_memory: usize,
    length: u64,
    room: Option<SpoolReservation>,
}

impl SpoolFile {
    fn make_room(&mut self, more: usize, dir: &Path) -> Result<(), Refusal> {
        let length = self.length + more as u64;
        match &mut self.room {
            Some(room) if length > MEMORY_BYTES as u64 => room.grow_to(length, dir),
            _ => Ok(()),
        }
    }

    async fn append(&mut self, data: Bytes, dir: &Path) -> io::Result<()> {
        self.length += data.len() as u64;
        self.in_memory += data.len();
        self.memory.push(data);
        if self.in_memory <= MEMORY_BYTES {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file.clone(),
            none => none.insert(Arc::new(tempfile::tempfile_in(dir)?)).clone(),
        };
        let pieces = mem::take(&mut self.memory);
        self.in_memory = 0;
        let write = move || {
            let mut file = BufWriter::with_capacity(WRITE_BYTES, file);
            pieces.iter().try_for_each(|piece| file.write_all(piece))?;
            file.flush()
        };
        spawn_blocking(write).await?
    }

    fn replay(mut self, prefix: Vec<u8>) -> io::Result<ResponseBody> {
        self.file.iter_mut().try_for_each(Seek::rewind)?;
        let from_disk = stream::try_unfold((self.file, self.room), |(file, room)| async move {
            let Some(reader) = file.clone() else { return Ok(None) };
            let read = move || {
                let mut piece = Vec::with_capacity(READ_BYTES);
                reader.take(READ_BYTES as u64).read_to_end(&mut piece).map(|_| Bytes::from(piece))
            };
            let piece = spawn_blocking(read).await??;
            io::Result::Ok((!piece.is_empty()).then_some((piece, (file, room))))
        });
        let pieces =
            stream::iter([Ok(prefix.into())]).chain(from_disk).chain(stream::iter(self.memory).map(Ok));
        Ok(body::relayed(StreamBody::new(pieces.map_ok(Frame::data))))
    }
}
