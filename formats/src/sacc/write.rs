//! Writes version 2 of SACC's FITS layout.

use std::collections::{BTreeMap, HashMap};

use fitsio_pure::value::Value;

use super::{Datum, Kind, Sacc};
use crate::Error;
use crate::fits::{Data, Writer};

/// By row: its window, and its band there.
type WindowPlaces = HashMap<usize, [usize; 2]>;

fn cards(kind: &str, class: &str, name: Value) -> Vec<(&'static str, Value)> {
    vec![
        ("SACCTYPE", Value::String(kind.into())),
        ("SACCCLSS", Value::String(class.into())),
        ("SACCNAME", name),
    ]
}

impl Sacc {
    /// The data's rows must be numbered from 0 on. Either all have windows, or none has.
    pub fn to_fits(&self) -> Result<Vec<u8>, Error> {
        self.write().map_err(|error| Error(format!("cannot write the SACC file: {error}")))
    }

    fn write(&self) -> fitsio_pure::Result<Vec<u8>> {
        let mut file = Writer::new(&[("SACCFVER", Value::Integer(2))])?;
        self.write_tracers(&mut file)?;
        let windows = self.write_windows(&mut file)?;
        for kind in Kind::ALL {
            self.write_data(&mut file, kind, &windows)?;
        }
        self.write_covariance(&mut file)?;
        Ok(file.0)
    }

    fn write_tracers(&self, file: &mut Writer) -> fitsio_pure::Result<()> {
        for (tracers, quantity) in self.tracers.iter().zip(["galaxy_shear", "galaxy_density"]) {
            for tracer in tracers {
                let mut cards = cards("tracer", "NZ", Value::String(tracer.name.clone()));
                cards.extend([
                    ("SACCQTTY", Value::String(quantity.into())),
                    ("EXTNAME", Value::String(format!("tracer:NZ:{}", tracer.name))),
                ]);
                file.table(
                    &cards,
                    tracer.z.len(),
                    vec![("z", Data::Reals(tracer.z.clone())), ("nz", Data::Reals(tracer.nz.clone()))],
                )?;
            }
        }
        Ok(())
    }

    fn write_data(&self, file: &mut Writer, kind: Kind, windows: &WindowPlaces) -> fitsio_pure::Result<()> {
        let data: Vec<&Datum> = self.data.iter().filter(|datum| datum.kind == kind).collect();
        if data.is_empty() {
            return Ok(());
        }
        // SACC names the shear tracer first.
        let names = |side: usize| {
            Data::Text(
                data.iter()
                    .map(|datum| datum.tracers[if kind == Kind::Cross { 1 - side } else { side }].clone())
                    .collect(),
            )
        };
        let reals = |value: fn(&Datum) -> f64| Data::Reals(data.iter().map(|datum| value(datum)).collect());
        let integers = |value: &dyn Fn(usize) -> usize| {
            Data::Integers(data.iter().map(|datum| value(datum.row) as i64).collect())
        };
        let mut columns = vec![
            ("tracer_0", names(0)),
            ("tracer_1", names(1)),
            ("value", reals(|datum| datum.value)),
            ("ell", reals(|datum| datum.ell)),
            ("sacc_ordering", integers(&|row| row)),
        ];
        if !windows.is_empty() {
            columns.extend([
                ("window", integers(&|row| windows[&row][0])),
                ("window_ind", integers(&|row| windows[&row][1])),
            ]);
        }
        let cards = [
            ("NTRACER", Value::Integer(2)),
            ("SACCTYPE", Value::String("data".into())),
            ("SACCNAME", Value::String(kind.data_type().into())),
        ];
        file.table(&cards, data.len(), columns)
    }

    fn write_covariance(&self, file: &mut Writer) -> fitsio_pure::Result<()> {
        for (index, (_, block)) in self.covariance.iter().enumerate() {
            let (is_whole, size) = (self.covariance.len() == 1, block.nrows());
            let mut cards =
                cards("covariance", if is_whole { "full" } else { "block" }, Value::String("cov".into()));
            cards.push(("SIZE", Value::Integer(self.data.len() as i64)));
            if !is_whole {
                let counts = [("SACCBIDX", index), ("SACCBCNT", self.covariance.len()), ("SACCBSZE", size)];
                cards.extend(counts.map(|(name, count)| (name, Value::Integer(count as i64))));
                cards.push(("SACCPART", Value::String(format!("block_{index}"))));
            }
            file.table(
                &cards,
                size,
                vec![(
                    if is_whole { "row" } else { "block_row" },
                    Data::Vectors(size, block.iter().copied().collect()),
                )],
            )?;
        }
        Ok(())
    }

    /// One bandpower window for each spectrum.
    fn write_windows(&self, file: &mut Writer) -> fitsio_pure::Result<WindowPlaces> {
        let mut spectra = BTreeMap::<_, Vec<_>>::new();
        for (datum, window) in self.data.iter().filter_map(|datum| Some((datum, datum.window.as_ref()?))) {
            spectra.entry((datum.kind as u8, &datum.tracers)).or_default().push((datum.row, window));
        }
        let mut places = HashMap::new();
        for (id, bands) in (1..).zip(spectra.values()) {
            let mut ells: Vec<f64> =
                bands.iter().flat_map(|(_, window)| window.iter().map(|point| point.0)).collect();
            ells.sort_by(f64::total_cmp);
            ells.dedup();
            let mut weights = vec![0.0; ells.len() * bands.len()];
            for (band, (row, window)) in bands.iter().enumerate() {
                window.iter().for_each(|(ell, weight)| {
                    weights[ells.partition_point(|other| other < ell) * bands.len() + band] += weight
                });
                places.insert(*row, [id, band]);
            }
            let rows = ells.len();
            file.table(
                &cards("window", "Bandpower", Value::Integer(id as i64)),
                rows,
                vec![("values", Data::Reals(ells)), ("weight", Data::Vectors(bands.len(), weights))],
            )?;
        }
        Ok(places)
    }
}
