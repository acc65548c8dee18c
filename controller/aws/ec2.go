package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-gpu/kubectl-gpu/api/hardware"
)

const (
	// maxIDs is the most instances that one call can name.
	maxIDs = 100
	// EC2 starts to end a block's instances 30 minutes early, or an UltraServer's
	// 60, and Karpenter and EKS drain them 10 minutes before that.
	blockLead       = 40 * time.Minute
	ultraServerLead = 70 * time.Minute
)

type paginator[T any] interface {
	HasMorePages() bool
	NextPage(context.Context, ...func(*ec2.Options)) (*T, error)
}

func eachPage[T any](ctx context.Context, pages paginator[T], read func(*T)) error {
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		read(page)
	}
	return nil
}

// filter is used in place of a list of ids, which fails the whole call if one is unknown.
func filter(name string, values []string) []types.Filter {
	return []types.Filter{{Name: &name, Values: values}}
}

// ends returns when each instance that is in a Capacity Block must be empty. The
// instances of an ordinary reservation go on after it.
func (c *Controller) ends(ctx context.Context, instances []string) (map[string]time.Time, error) {
	byReservation := map[string][]types.Instance{}
	for ids := range slices.Chunk(instances, maxIDs) {
		err := eachPage(ctx, ec2.NewDescribeInstancesPaginator(c.ec2, &ec2.DescribeInstancesInput{Filters: filter("instance-id", ids)}), func(page *ec2.DescribeInstancesOutput) {
			for _, launch := range page.Reservations {
				for _, instance := range launch.Instances {
					if id := sdk.ToString(instance.CapacityReservationId); id != "" {
						byReservation[id] = append(byReservation[id], instance)
					}
				}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	ends := map[string]time.Time{}
	if len(byReservation) == 0 {
		return ends, nil
	}
	return ends, eachPage(ctx, ec2.NewDescribeCapacityReservationsPaginator(c.ec2, &ec2.DescribeCapacityReservationsInput{}), func(page *ec2.DescribeCapacityReservationsOutput) {
		for _, block := range page.CapacityReservations {
			if block.ReservationType != types.CapacityReservationTypeCapacityBlock || block.EndDate == nil {
				continue
			}
			for _, instance := range byReservation[sdk.ToString(block.CapacityReservationId)] {
				lead := blockLead
				if strings.Contains(string(instance.InstanceType), "-gb") { // As in p6e-gb200.
					lead = ultraServerLead
				}
				ends[sdk.ToString(instance.InstanceId)] = block.EndDate.Add(-lead)
			}
		}
	})
}

// layers returns the network nodes above each instance, widest first.
func (c *Controller) layers(ctx context.Context, instances []string) (map[string][]string, error) {
	layers := map[string][]string{}
	for ids := range slices.Chunk(instances, maxIDs) {
		err := eachPage(ctx, ec2.NewDescribeInstanceTopologyPaginator(c.ec2, &ec2.DescribeInstanceTopologyInput{InstanceIds: ids}), func(page *ec2.DescribeInstanceTopologyOutput) {
			for _, instance := range page.Instances {
				layers[sdk.ToString(instance.InstanceId)] = instance.NetworkNodes
			}
		})
		if err != nil {
			return layers, err
		}
	}
	return layers, nil
}

// describe returns a node like those of each instance type.
func (c *Controller) describe(ctx context.Context, names []string) (nodes []*corev1.Node, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	var missing []string
	for _, name := range names {
		missing = append(missing, strings.ToLower(strings.TrimSpace(name)))
	}
	input := &ec2.DescribeInstanceTypesInput{Filters: filter("instance-type", slices.Clone(missing))}
	err = eachPage(ctx, ec2.NewDescribeInstanceTypesPaginator(c.ec2, input), func(page *ec2.DescribeInstanceTypesOutput) {
		for _, info := range page.InstanceTypes {
			if node := nodeLike(info); node != nil {
				nodes, missing = append(nodes, node), slices.DeleteFunc(missing, func(name string) bool { return name == node.Name })
			}
		}
	})
	if err == nil && len(missing) > 0 {
		err = fmt.Errorf("EC2 has no instance type with NVIDIA GPUs named %s in %s", strings.Join(missing, " or "), c.region)
	}
	return nodes, err
}

// usablePercent allows for the hypervisor, the kubelet and DaemonSets. It must be
// too low rather than too high, or the autoscaler finds that no machine fits a box.
const usablePercent = 85

func nodeLike(info types.InstanceTypeInfo) *corev1.Node {
	if info.GpuInfo == nil || len(info.GpuInfo.Gpus) == 0 || info.VCpuInfo == nil || info.MemoryInfo == nil {
		return nil
	}
	gpu := info.GpuInfo.Gpus[0]
	if !strings.EqualFold(sdk.ToString(gpu.Manufacturer), "NVIDIA") || sdk.ToInt32(gpu.Count) == 0 {
		return nil
	}
	labels := map[string]string{corev1.LabelInstanceTypeStable: string(info.InstanceType), corev1.LabelArchStable: "amd64", hardware.ProductLabel: sdk.ToString(gpu.Name)}
	if info.ProcessorInfo != nil && slices.Contains(info.ProcessorInfo.SupportedArchitectures, types.ArchitectureTypeArm64) {
		labels[corev1.LabelArchStable] = "arm64"
	}
	if gpu.MemoryInfo != nil {
		labels[string(hardware.NVIDIAGPU)+".memory"] = fmt.Sprint(sdk.ToInt32(gpu.MemoryInfo.SizeInMiB))
	}
	resources := corev1.ResourceList{
		hardware.NVIDIAGPU:    *resource.NewQuantity(int64(*gpu.Count), resource.DecimalSI),
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(sdk.ToInt32(info.VCpuInfo.DefaultVCpus))*10*usablePercent, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(sdk.ToInt64(info.MemoryInfo.SizeInMiB)*usablePercent/100<<20, resource.BinarySI),
	}
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(info.InstanceType), Labels: labels}, Status: corev1.NodeStatus{Capacity: resources, Allocatable: resources}}
}
