package history

import "slices"

// format1ResourceCount is the ResourceCount of a trace that was stored without that field.
const format1ResourceCount = 5

// Migrate adds empty columns for the resources that did not exist when t was stored.
func (t *Trace) Migrate() {
	if t.ResourceCount == 0 {
		t.ResourceCount = format1ResourceCount
	}
	if end := 2 * t.ResourceCount; end < cpuColumn && end <= len(t.Columns) {
		t.Columns, t.ResourceCount = slices.Insert(t.Columns, end, make([][]float32, cpuColumn-end)...), cpuColumn/2
	}
}
