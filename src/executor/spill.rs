//! The temporary file that a query spills to. It counts towards `temp_file_limit` and goes away on abort.

use pgrx::pg_sys::{self, WaitEventIO};

/// Before PostgreSQL 16, one call's length is an `int`.
const LARGEST_TRANSFER_BYTES: usize = 1 << 30;

pub struct SpillFile {
    file: pg_sys::File,
    size_bytes: u64,
}

impl SpillFile {
    pub fn create() -> Self {
        // SAFETY: called inside a transaction, whose resource owner takes the file.
        let file = unsafe {
            pg_sys::PrepareTempTablespaces();
            pg_sys::OpenTemporaryFile(false)
        };
        Self { file, size_bytes: 0 }
    }

    /// Returns the offset at which the bytes start.
    pub fn append(&mut self, mut bytes: &[u8]) -> u64 {
        let start = self.size_bytes;
        while !bytes.is_empty() {
            let (buffer, length) =
                (bytes.as_ptr().cast_mut().cast(), bytes.len().min(LARGEST_TRANSFER_BYTES));
            let event = WaitEventIO::WAIT_EVENT_BUFFILE_WRITE;
            // SAFETY: the file is open, and the buffer is only read.
            let result =
                unsafe { pg_sys::FileWrite(self.file, buffer, length as _, self.size_bytes as _, event) };
            let written = transferred(result as i64, "write to");
            self.size_bytes += written as u64;
            bytes = &bytes[written..];
        }
        start
    }

    pub fn read(&self, mut offset: u64, mut into: &mut [u8]) {
        while !into.is_empty() {
            let (buffer, length) = (into.as_mut_ptr().cast(), into.len().min(LARGEST_TRANSFER_BYTES));
            let event = WaitEventIO::WAIT_EVENT_BUFFILE_READ;
            // SAFETY: the file is open, and the buffer has room.
            let result = unsafe { pg_sys::FileRead(self.file, buffer, length as _, offset as _, event) };
            let read = transferred(result as i64, "read from");
            offset += read as u64;
            into = &mut into[read..];
        }
    }

    /// Not done on drop: after an abort, PostgreSQL has already closed the file.
    pub fn close(self) {
        // SAFETY: the file is open.
        unsafe { pg_sys::FileClose(self.file) }
    }
}

fn transferred(result: i64, action: &str) -> usize {
    if result <= 0 {
        let error = std::io::Error::last_os_error();
        let code = match error.kind() {
            std::io::ErrorKind::StorageFull => pgrx::PgSqlErrorCode::ERRCODE_DISK_FULL,
            _ => pgrx::PgSqlErrorCode::ERRCODE_IO_ERROR,
        };
        pgrx::ereport!(ERROR, code, format!("could not {action} temporary file: {error}"));
    }
    result as usize
}
