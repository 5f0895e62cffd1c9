AWSTemplateFormatVersion: "2010-09-09"
Description: What unshaken's cluster.yaml needs in an account. See docs/launching.md.

Parameters:
  SshFrom:
    Description: The addresses that may reach SSH, such as 203.0.113.7/32.
    Type: String
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/\d{1,2}'
  ClusterName:
    Description: The cluster_name in cluster.yaml.
    Type: String
    Default: unshaken

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    Properties:
      BucketName: !Sub ${ClusterName}-${AWS::AccountId}-${AWS::Region}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  # In the default VPC, unless you add a VpcId. Ray takes its subnets from the group's VPC.
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from outside, and anything between the nodes
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref SshFrom}
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Nodes.GroupId
      SourceSecurityGroupId: !GetAtt Nodes.GroupId
      IpProtocol: "-1"

  # cluster.yaml finds the group through this name. Given the group's own name, Ray would make an
  # open one wherever it found none.
  Template:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: !Ref ClusterName
      LaunchTemplateData:
        SecurityGroupIds: [!GetAtt Nodes.GroupId]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: !Sub ${ClusterName}-head
      Roles: [!Ref HeadRole]
  # It lacks iam:PassRole, so the head cannot give a worker any rights.
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}
      Policies:
        - PolicyName: workers-and-bucket
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: Look # AWS cannot narrow these to some resources.
                Effect: Allow
                Action:
                  - ec2:DescribeInstances
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeLaunchTemplateVersions
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                Resource: "*"
              - Sid: LaunchInThisCluster
                Effect: Allow
                Action: ec2:RunInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"aws:RequestTag/ray-cluster-name": !Ref ClusterName}
              - Sid: LaunchWith
                Effect: Allow
                Action: ec2:RunInstances
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${Template}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${Nodes.GroupId}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
              - Sid: TagAtLaunch
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {"ec2:CreateAction": RunInstances}
              - Sid: ManageWorkers
                Effect: Allow
                Action:
                  - ec2:CreateTags
                  - ec2:StartInstances # Ray stops an on-demand worker, and starts it again later.
                  - ec2:StopInstances
                  - ec2:TerminateInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals:
                    "aws:ResourceTag/ray-cluster-name": !Ref ClusterName
                    "aws:ResourceTag/ray-node-type": worker
              - Sid: FindTheImage
                Effect: Allow
                Action: ssm:GetParameters
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
              - Sid: FirstSpotRequestOfAnAccount
                Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
                Condition:
                  StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}
              - Sid: UseTheBucket
                Effect: Allow
                Action:
                  - s3:AbortMultipartUpload
                  - s3:DeleteObject
                  - s3:GetObject
                  - s3:ListBucket
                  - s3:PutObject
                Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]

Outputs:
  Bucket:
    Value: !Ref Bucket
