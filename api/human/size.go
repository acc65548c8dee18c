package human

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var sizePattern = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([mgt])(i?)b?)?$`)

// ParseSize reads "20Gi", "20 GiB" or "20GB" as bytes. A bare number is in GiB.
func ParseSize(text string) (int64, error) {
	m := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if m == nil {
		return 0, fmt.Errorf("%q is not a size; write it like 20Gi or 500GB", text)
	}
	number, _ := strconv.ParseFloat(m[1], 64) // An overflow is +Inf, refused below.
	base, power := 1024.0, 3
	if m[2] != "" {
		if power = strings.Index("mgt", m[2]) + 2; m[3] == "" {
			base = 1000
		}
	}
	bytes := math.Ceil(number * math.Pow(base, float64(power)))
	if bytes < 1 || bytes > 1<<50 {
		return 0, fmt.Errorf("%q is out of range; a size is above zero and at most 1024Ti", text)
	}
	return int64(bytes), nil
}

// Size writes bytes in the largest binary unit that keeps the number readable.
func Size(bytes int64) string {
	if bytes < 1024 {
		return strconv.FormatInt(bytes, 10) + "B"
	}
	value, unit := float64(bytes)/1024, 0
	for ; value >= 1024 && unit < 3; unit++ {
		value /= 1024
	}
	decimals := 1
	if value >= 100 {
		decimals = 0
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', decimals, 64), ".0") + "KMGT"[unit:unit+1] + "i"
}
