package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"panacea/controller/scaling/provider"
)

const ownerTag = "panacea:owner"

// maxAttempts lets a burst of launches succeed despite throttling: the SDK's default of 3 ends within seconds,
// while its delays for 10 attempts, each up to 20 s, still fit in the default call_timeout.
const maxAttempts = 10

// userData is for cloud-init, which runs runcmd at the first boot only. The unit is enabled for later boots.
const userData = `#cloud-config
write_files:
  - {path: %s, permissions: "0600", encoding: b64, content: %s}
runcmd:
  - [systemctl, enable, panacea-agent]
  - [systemctl, restart, --no-block, panacea-agent]
`

// ec2Provider identifies a machine by its client token. That makes the SDK's retries idempotent, and
// unlike a tag, the token cannot be changed or copied to an operator's own instance.
type ec2Provider struct {
	client *ec2.Client

	launchTemplate, image, instanceType, subnet, securityGroups, instanceProfile, keyName string
}

func openProvider(ctx context.Context, settings provider.Settings) (provider.Provider, error) {
	var c ec2Provider
	var region, profile string
	err := settings.Read(map[string]*string{
		"region": &region, "profile": &profile, "launch_template": &c.launchTemplate,
		"image": &c.image, "instance_type": &c.instanceType,
		"subnet": &c.subnet, "security_groups": &c.securityGroups,
		"instance_profile": &c.instanceProfile, "key_name": &c.keyName,
	}, "profile", "launch_template", "image", "instance_type", "subnet", "security_groups", "instance_profile", "key_name")
	if err != nil {
		return nil, err
	}
	if c.launchTemplate == "" && (c.image == "" || c.instanceType == "") {
		return nil, errors.New("set launch_template, or both image and instance_type")
	}
	aws, err := config.LoadDefaultConfig(ctx, config.WithRegion(region), config.WithSharedConfigProfile(profile))
	aws.RetryMaxAttempts = cmp.Or(aws.RetryMaxAttempts, maxAttempts)
	c.client = ec2.NewFromConfig(aws)
	return c, err
}

func nilIfEmpty(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}

func encodeBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func (c ec2Provider) Create(ctx context.Context, order provider.Order) error {
	tags := []types.Tag{{Key: new(ownerTag), Value: &order.Owner}, {Key: new("Name"), Value: &order.Name}}
	input := &ec2.RunInstancesInput{
		MinCount: new(int32(1)), MaxCount: new(int32(1)), ClientToken: &order.Name,
		ImageId: nilIfEmpty(c.image), InstanceType: types.InstanceType(c.instanceType),
		SubnetId: nilIfEmpty(c.subnet), KeyName: nilIfEmpty(c.keyName),
		UserData: new(encodeBase64(fmt.Sprintf(userData, provider.AgentConfigFile, encodeBase64(order.AgentConfig)))),
		// Tags given at launch are applied atomically with the instance's creation.
		TagSpecifications: []types.TagSpecification{
			{ResourceType: types.ResourceTypeInstance, Tags: tags},
			{ResourceType: types.ResourceTypeVolume, Tags: tags},
		},
	}
	if c.securityGroups != "" {
		input.SecurityGroupIds = strings.Fields(strings.ReplaceAll(c.securityGroups, ",", " "))
	}
	if c.launchTemplate != "" {
		input.LaunchTemplate = &types.LaunchTemplateSpecification{LaunchTemplateName: &c.launchTemplate}
	}
	if c.instanceProfile != "" {
		input.IamInstanceProfile = &types.IamInstanceProfileSpecification{Name: &c.instanceProfile}
	}
	_, err := c.client.RunInstances(ctx, input)
	return err
}

// describeInstances returns the owner's instances, including those terminated in about the last hour.
func (c ec2Provider) describeInstances(
	ctx context.Context, owner string, filters ...types.Filter,
) (instances []types.Instance, err error) {
	filters = append(filters, types.Filter{Name: new("tag:" + ownerTag), Values: []string{owner}})
	input := &ec2.DescribeInstancesInput{MaxResults: new(int32(1000)), Filters: filters}
	pages := ec2.NewDescribeInstancesPaginator(c.client, input)
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, reservation := range page.Reservations {
			for _, instance := range reservation.Instances {
				if instance.ClientToken != nil && strings.HasPrefix(*instance.ClientToken, owner+"-") {
					instances = append(instances, instance)
				}
			}
		}
	}
	return instances, nil
}

func isTerminated(instance types.Instance) bool {
	return instance.State.Name == types.InstanceStateNameShuttingDown ||
		instance.State.Name == types.InstanceStateNameTerminated
}

// List includes the instances that EC2 itself terminated, as it does when a launch fails after
// RunInstances has succeeded, so that the controller learns the reason.
func (c ec2Provider) List(ctx context.Context, owner string) (machines []provider.Machine, err error) {
	instances, err := c.describeInstances(ctx, owner)
	for _, instance := range instances {
		state := instance.State.Name
		down := state != types.InstanceStateNamePending && state != types.InstanceStateNameRunning
		machine := provider.Machine{Name: *instance.ClientToken, Down: down}
		if reason := instance.StateReason; machine.Down && reason != nil {
			machine.Reason = *cmp.Or(reason.Message, reason.Code, new(""))
		}
		machine.Terminated = isTerminated(instance)
		if !machine.Terminated || machine.Reason != "" && !strings.HasPrefix(machine.Reason, "Client.UserInitiatedShutdown") {
			machines = append(machines, machine)
		}
	}
	return machines, err
}

func (c ec2Provider) Destroy(ctx context.Context, owner, name string) error {
	instances, err := c.describeInstances(ctx, owner, types.Filter{Name: new("client-token"), Values: []string{name}})
	for _, instance := range slices.DeleteFunc(instances, isTerminated) {
		input := &ec2.TerminateInstancesInput{InstanceIds: []string{*instance.InstanceId}}
		_, failure := c.client.TerminateInstances(ctx, input)
		err = errors.Join(err, failure)
	}
	return err
}
