//! Writes a tiny database in SQLite's file format, since to load the library would show in the time to start.

const PAGE: usize = 4096;

pub(super) enum Value<'a> {
    Null,
    Number(u8),
    Text(&'a str),
    Blob(&'a [u8]),
}

/// `None` if the rows need more than one page.
pub(super) fn one_table(name: &str, columns: &str, rows: &[Vec<Value<'_>>]) -> Option<Vec<u8>> {
    let mut header = b"SQLite format 3\0\x10\0\x01\x01\0\x40\x20\x20".to_vec();
    // Changes, pages, two for free pages, the schema's version and format, two more, and UTF-8.
    header.extend([1, 2, 0, 0, 1, 4, 0, 0, 1].map(u32::to_be_bytes).as_flattened());
    header.resize(100, 0);
    let statement = format!("CREATE TABLE {name} ({columns})");
    let texts = ["table", name, name].map(Value::Text);
    let schema = Vec::from_iter(texts.into_iter().chain([Value::Number(2), Value::Text(&statement)]));
    Some([leaf_page(header, &[schema])?, leaf_page(Vec::new(), rows)?].concat())
}

fn leaf_page(mut page: Vec<u8>, rows: &[Vec<Value<'_>>]) -> Option<Vec<u8>> {
    let (mut cells, mut places) = (Vec::new(), Vec::new());
    for (id, row) in (1..).zip(rows) {
        let record = record(row);
        cells = [varint(record.len()), varint(id), record, cells].concat();
        places.push(PAGE.checked_sub(cells.len())? as u16);
    }
    let start = *places.last()?;
    page.extend([&[0x0d, 0, 0][..], &(rows.len() as u16).to_be_bytes(), &start.to_be_bytes(), &[0]].concat());
    page.extend(places.into_iter().flat_map(u16::to_be_bytes));
    page.extend(vec![0; usize::from(start).checked_sub(page.len())?]);
    Some([page, cells].concat())
}

/// For fewer than 127 bytes of types.
fn record(row: &[Value<'_>]) -> Vec<u8> {
    let (mut types, mut data) = (Vec::new(), Vec::new());
    for value in row {
        let (kind, bytes) = match value {
            Value::Null => (0, &[][..]),
            Value::Number(number) => (1, std::slice::from_ref(number)),
            Value::Text(text) => (13 + 2 * text.len(), text.as_bytes()),
            Value::Blob(bytes) => (12 + 2 * bytes.len(), *bytes),
        };
        types.extend(varint(kind));
        data.extend_from_slice(bytes);
    }
    [varint(types.len() + 1), types, data].concat()
}

/// For a number that fits a page.
fn varint(number: usize) -> Vec<u8> {
    if number < 0x80 { vec![number as u8] } else { vec![0x80 | (number >> 7) as u8, number as u8 & 0x7f] }
}
